import random

import numpy as np
import pytest

from opfnet import InputError
from opfnet.io.cases.matlab import interpreter as matlab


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
        ("m = false(1, 3); m(3) = 0.5; x = 4:6; x = x(m)", [[6]]),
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
        ("x = []; for k = 1:5, if k == 2, continue, elseif k == 4, break, end, x(end+1) = k; end", [[1, 3]]),
        ("x = []; for (c = [1 2; 3 4]) x = [x; c']; end, for k = [], x = 0; end", [[1, 3], [2, 4]]),
        ("x = 1; while x < 20 && ~isempty(x)\n x *= 3; endwhile", [[27]]),
        ("x = []; x(end+1, :) = [1 2]; x(end+1, :) = [3 4];", [[1, 2], [3, 4]]),
        ("x = [1 2]; x(1) = 5; y = x; s.a = x'; c = {x}; x(1) = 6; x = [y s.a' c{1} x]", [[5, 2, 5, 2, 5, 2, 6, 2]]),
        ("x = [0 0]; x(1) = 1; for k = x, x(2) = 7; y = k; end, x(1) = y", [[0, 7]]),
        ("s.a = [1 2]; s.a(1) = 3; t = s; f = @() s.a; s.a(1) = 4; x = [t.a f()]", [[3, 2, 3, 2]]),
        ("x = 1; format long; warning off; close all; clc, disp('a; b'), fprintf('%s\\n', datestr(now)); x", [[1]]),
        ("a = 1; ab = 2; b = 3; clear a*; clear('c'); x = [exist('a', 'var') exist('ab', 'var') b]", [[0, 0, 3]]),
        ("switch 'b', case 'a', x = 1; case {'c', 'b'}, x = 2; otherwise, x = 3; end", [[2]]),
        ("s = struct('a', 1); s.('b') = 2; s = rmfield(s, 'a'); x = 1 * [isfield(s, 'a') && s.a, s.b]", [[0, 2]]),
        (
            "[m, n] = size(ones(2, 3)); [~, s.k] = max([1 7 3]); [r, c] = find([0 0; 1 0]); x = [m n s.k r c]",
            [[2, 3, 2, 2, 1]],
        ),
        (
            "[in, at] = ismember([5 1], [1 5 6]); [v, k] = sort([3 1 2], 'descend'); x = [in at v k]",
            [[1, 1, 2, 1, 3, 2, 1, 1, 3, 2]],
        ),
        ("x = [unique([3 1 3]) setdiff(1:3, 2) union(1, [4 2]) intersect([1 2], [2; 3])']", [[1, 3, 1, 3, 1, 2, 4, 2]]),
        ("x = sortrows([1 1; 2 1; 1 3], [1 -2])", [[1, 3], [1, 1], [2, 1]]),
        (
            "x = ones(2, 1) * [1 2] + reshape(1:4, [], 2) + sum([1 2; 3 4], 2) + max([1 2; 3 0], [], 2)",
            [[7, 10], [13, 16]],
        ),
        (
            "x = [mod(-1, 3) rem(-1, 3) fix(-1.5) mean([1 2]) cumsum([1 2]) sum([]) any([]) all([]) linspace(0, 1, 3)]",
            [[2, -1, -1, 1.5, 1, 3, 0, 0, 1, 0, 0.5, 1]],
        ),
        (
            "c = {'coal'; 'wind'; 'coal'}; c(1) = []; c{end+1} = 'oil'; c = [c; {'coal'}]; x = find(strcmp(c, 'coal'))",
            [[2], [4]],
        ),
        ("x = [cellfun(@numel, {'ab', 'c'}), arrayfun(@(k) k^2, 2:3), length('it''s')]", [[2, 1, 4, 9, 4]]),
    ],
)
def test_statements_mean_what_they_do_in_matlab(code, expected):
    np.testing.assert_allclose(x_after(code), np.array(expected, float), strict=True)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x = ['AC-' num2str(7) ' ' num2str(pi) ' ' num2str(123.456789)]", "AC-7 3.1416 123.4568"),
        ("x = sprintf('%s %03d, %.1f%%, %d', 'bus', 7, 2.26, 1.5)", "bus 007, 2.3%, 1.5"),
        ("x = sprintf('%d-', [1 2; 3 4])", "1-3-2-4-"),
        ("c = strcat('G', {'a'; 'b'}, '_'); x = upper(strtrim([' ' c{2}]))", "GB_"),
        ("x = ['a''b' char(10) \"c\"\"d\"]", "a'b\nc\"d"),
    ],
)
def test_texts_mean_what_they_do_in_matlab(code, expected):
    assert x_after(code) == expected


def test_a_file_has_its_own_functions_and_optional_arguments():
    code = """function x = outer(scale)
    if nargin < 1, scale = 2; end
    x = [1 2]; x(1) = 3;
    [y, n] = doubled(x, scale);
    x = [x y n];
    function [a, n] = doubled(a, by)
    a(1) = a(1) * by; n = nargin;
    """
    assert x_after(code).tolist() == [[3, 2, 6, 2, 2]]


def test_a_loop_over_a_large_table_does_not_copy_it():
    table = x_after("x = zeros(1e5, 20); for k = 1:1000, x(k, 3) = size(x, 2); x(k, 4:5) = k; end")
    assert table.sum() == 20 * 1000 + 1000 * 1001


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = [1 2] / [3 4]", "matrix algebra"),
        ("x = [1 2] * [3 4]", "cannot multiply 1x2 by 1x2"),
        ("x = ones(1e4, 1) * ones(1, 1e4)", "50,000,000"),
        ("for k = 1:1e7, end", "2,000,000 operations"),
        ("x = 'ab'; for k = 1:99, x = [x x]; end", "50,000,000"),
        ("x = 1; clear x; x = x + 1", "x is neither"),
        ("x = 1; clear all; x = x + 1", "x is neither"),
        ("x = rand(1)", "rand is neither"),
        ("load grid.mat", "the statement load is not supported"),
        ("try, x = unknown(1); catch, x = 2; end", "unknown is neither"),
        ("error('too %s', 'hot')", "stops with an error"),
        ("assert(1 > 2)", "assertion failed"),
        ("break", "inside a loop"),
        ("x = {1, 2}; x = x{:}", "one element"),
        ("s(2).a = 1", "come last"),
        ("x = f(1); function y = f(a), y = f(a); end", "nested too deeply"),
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


def test_an_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setattr(matlab, "MAX_WHILE_ROUNDS", 1000)
    assert x_after("x = 0; while x < 1000, x = x + 1; end") == 1000
    with pytest.raises(InputError, match="line 1: expected the loop to end within 1,000 rounds"):
        x_after("while true, end")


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
