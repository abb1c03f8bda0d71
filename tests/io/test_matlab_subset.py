import random

import numpy as np
import pytest

from opfnet import InputError
from opfnet.io import matlab


def x_after(code):
    return matlab.run(code, {}, {}).variables["x"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x = [1 -2, 1 - 2, 1-2, 1- 2]", [[1, -2, -1, -1, -1]]),
        ("x = [1 - 2;\n 3 - 5;\n]", [[-1], [-2]]),
        ("a = 2; x = [a (3) a(1) a' +a]", [[2, 3, 2, 2, 2]]),
        ("x = [-2^2, 2^-1, 2^3^2, 8/4/2, 1+2*3, ~0+1]", [[-4, 0.5, 64, 1, 7, 2]]),
        ("x = [1.e1 .5 1d2 1./[2 4] 2.^[1 2]]", [[10, 0.5, 100, 0.5, 0.25, 2, 4]]),
        ("x = [1:3 7:-2:3 1:0 0:0.1:0.3]", [[1, 2, 3, 7, 5, 3, 0, 0.1, 0.2, 0.3]]),
        ("x = [1 2; 3 4]'; % it's", [[1, 3], [2, 4]]),
        ("a = [1 2; 3 4]; x = [a(2), a(end), a(end, 1), a(:)']", [[3, 4, 3, 1, 3, 2, 4]]),
        ("x = [1 2; 3 4]; x(x(:, 1) > 2, :) = 0", [[1, 2], [0, 0]]),
        ("x = [1 2; 3 4]; x(x > 1 & x < 4) = [7 8]", [[1, 8], [7, 4]]),
        ("x = [1 2; 3 4]; x(:, 1) = []", [[2], [4]]),
        ("x = [1 2 3]; x(2) = []", [[1, 3]]),
        ("x = [1 2]; x(end+2, 3) = 5", [[1, 2, 0], [0, 0, 0], [0, 0, 5]]),
        ("x = [true false]; x(2) = 0.5", [[1, 0.5]]),
        ("x = [1 2]; y = x; y(1) = 9;", [[1, 2]]),
        ("s.a.b = 1; t = s; t.a.b = 2; x = s.a.b", [[1]]),
        (
            "x = [find([0 3 0 1]) size(zeros(2, 3)) round(2.5) max([1 5]) min(1, 2) sum([1; 2])]",
            [[2, 4, 2, 3, 3, 5, 1, 3]],
        ),
        ("x = 1; if x > 1, x = unknown(3); elseif x == 1\n x = 5; else, x = 6; end", [[5]]),
        ("x = 1; if [], x = 2; end, return; x = 3", [[1]]),
        ("name = {'50% ]', \"it's\"; 'a''b', 3}; x = 1", [[1]]),
        ("x = 1;\n%{\n%{\nx = 2;\n%}\nx = 3;\n%}\n", [[1]]),
    ],
)
def test_statements_mean_what_they_do_in_matlab(code, expected):
    np.testing.assert_allclose(x_after(code), np.array(expected, float), strict=True)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = [1 2] * [3; 4]", "matrix algebra"),
        ("x = [1 2] + [1 2 3]", "equal sizes"),
        ("x = [1,,2;\n]", "expected a number"),
        ("x = [1.2.3;\n]", "expected a number"),
        ("x = 3i", "expected a number"),
        ("x = [1 2]; x = x(3)", "outside"),
        ("x = [1 2]; x(0) = 1", "positive whole"),
        ("x = eval('1')", "eval is neither"),
        ("x = 'a' + 1", "got text"),
        ("x = 1:1e12", "50,000,000"),
        ("x = zeros(1e6)", "50,000,000"),
        ("x = 1; x(1e6, 1e6) = 1", "50,000,000"),
        ("x = (1:1e5)' + (1:1e5)", "50,000,000"),
        ("x = " + "(" * 5000, "nested too deeply"),
        ("x = 1" + "+1" * 5000, "nested too deeply"),
        ("if 1, x = 1;", "'end'"),
        ("%{\nx = 1", "block comment"),
    ],
    ids=lambda text: text[:24],
)
def test_the_rest_is_refused_with_its_line(code, message):
    with pytest.raises(InputError, match=f"^line 2: .*{message}"):
        x_after("\n" + code)


def test_generated_arithmetic_agrees_with_python():
    rng = random.Random(0)

    def term(depth):
        if not depth:
            value = rng.uniform(0.5, 3)
            return repr(value), value
        (left, a), (right, b) = term(depth - 1), term(rng.randrange(depth))
        forms = {"({} + {})": a + b, "({}-{})": a - b, "{}*{}": a * b, "{} / ({})": a / b, "(-{} - -{})": b - a}
        form = rng.choice(list(forms))
        return form.format(left, right), forms[form]

    for _ in range(300):
        text, value = term(4)
        assert x_after(f"x = [0 {text}]")[0, 1] == pytest.approx(value, rel=1e-9), text
