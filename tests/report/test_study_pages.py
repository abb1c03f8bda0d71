"""The pages of the studies, read as a planner would read them."""

import re
from html import unescape

import numpy as np
import pandas as pd
import pytest

import opfnet
from opfnet.report import document
from opfnet.report.network import draw_network
from opfnet.report.positions import positions_of
from opfnet.report.presenting import in_plain_words
from opfnet.results.names import element_name


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    """Rendering them takes most of a page's time."""
    monkeypatch.setitem(document._environment().filters, "data_uri", lambda picture: "data:,")


@pytest.fixture(scope="module")
def case():
    case = opfnet.load_case("case14_ieee")
    return case.edit("buses", name=[f"Town {letter}" for letter in "ABCDEFGHIJKLMN"])


def cells(page, tag):
    return [unescape(text) for text in re.findall(rf"<{tag} [^>]*>([^<]*)</{tag}>", page)]


def test_an_element_without_a_name_goes_by_its_buses(case):
    assert element_name(case, "branch", 3) == "branch 3 (Town B – Town C)"
    assert element_name(case.edit("buses", 3, name=""), "branch", 3) == "branch 3 (Town B – 3)"
    assert element_name(case.edit("branches", 3, name="Tie"), "branch", 3) == "branch 3 (Tie)"
    assert element_name(case, "generator", 2) == "generator 2 (at Town B)"
    ids = [f"line {k}" for k in range(20)]
    typed = case.replace(branches=case.branches.replace(id=ids, name=[id_.title() for id_ in ids]))
    assert element_name(typed, "branch", "line 0") == "line 0 (Town A – Town B)"


def test_reasons_get_words_and_names(case):
    case = case.edit("branches", 2, name="Tie (old) 1")
    reason = "Limited by rating of branches 1, 2 (Tie (old) 1) and 3 more; vm_min of bus 4 (branch 5)."
    plain = (
        "Limited by rating of branches 1 (Town A – Town B), 2 (Tie (old) 1) and 3 more; "
        "lower voltage limit of bus 4 (branch 5)."
    )
    assert in_plain_words(case, reason) == plain == in_plain_words(case, plain)


@pytest.mark.parametrize(
    "study",
    [
        lambda case: opfnet.time_series(case, opfnet.Scenarios(pd=np.outer([1, 2], case.pd))),
        lambda case: opfnet.contingencies(case, branches=[1, 3, 14]),
        lambda case: opfnet.screen(case, dispatch=opfnet.solve(case)),
        lambda case: opfnet.secure_dispatch(case, branches=[1, 3, 14]),
        lambda case: opfnet.redispatch(case, [200, 59, 0, 0, 0]),
        lambda case: opfnet.reactive_dispatch(case, [(14, 5, 2)]),
        lambda case: opfnet.hosting_capacity(case, each=True, buses=[12, 14]),
    ],
)
def test_every_study_has_names_and_words_and_compares_with_itself(case, study):
    study = study(case)
    page = study.to_html()
    assert not [text for text in cells(page, "th") if "_" in text or not text[0].isupper()]
    assert any("Town" in text for text in cells(page, "td"))
    assert not [
        text for text in cells(page, "td") if re.search(r"\b(branch|bus) \d+(?! \(|\d)|\b[a-z]+_m(in|ax)", text)
    ]
    changes = study.compare(study)
    assert {card.value for card in changes.highlights()} == {"no change"} and changes.edits.empty
    assert len(changes.tables()) > 1 and "None of the" in changes.to_html()


def test_voltages_are_shown_where_they_are_the_cause(case):
    weak = case.edit("buses", 14, pd=40, qd=25)
    study = opfnet.contingencies(weak, branches=[17])
    assert list(study.outages["cause"]) == ["voltage"]
    assert "voltage of each bus without branch 17 (Town I – Town N)" in study.to_html()
    assert "<h2>Voltages" not in opfnet.contingencies(case, branches=[5]).to_html()


def test_a_page_holds_the_rows_that_it_does_not_show_at_first(monkeypatch):
    monkeypatch.setattr(document, "HELD", 30)
    table = pd.DataFrame({"name": ["</script><b>"] * 50})
    report = document.Document("", sections=[document.Section(table=table)])
    page, fragment = report.page(), report.fragment()
    assert page.count("<td") == 30 and page.count("<tr hidden") == 10 and "the first 30 of 50 rows" in page
    assert page.count("</script>") == 1 and not re.search("https?:| src=", page)
    assert fragment.count("<td") == 20 and "<script" not in fragment


def test_a_solution_has_a_page(case, tmp_path):
    solution = opfnet.solve(case)
    solution.to_html(tmp_path / "page.html")
    shown = cells((tmp_path / "page.html").read_text(encoding="utf-8"), "td")
    assert "1 (Town A – Town B)" in shown and f"{solution.vm.min():.3f}" in shown


@pytest.mark.parametrize("unplaced", [np.nan, 0])
def test_a_few_buses_without_coordinates_do_not_cost_the_map(case, unplaced):
    places = np.random.default_rng(0).uniform([7, 59.9], [8, 60.1], (14, 2))
    given = np.where(np.isin(case.buses.id, [7, 8])[:, None], unplaced, places)
    case = case.edit("buses", x=given[:, 0], y=given[:, 1])
    places[[6, 7]] = places[[3, 8]].mean(axis=0)  # bus 8 hangs on 7, which lies between 4 and 9
    assert positions_of(case, None) == pytest.approx(places)
    assert case.plot().axes[0].get_aspect() == pytest.approx(2, rel=0.01), "a degree of longitude at 60° north"


def test_a_large_map_names_what_stands_out():
    case = opfnet.load_case("case300_ieee")
    vm, loading = np.ones(case.n_bus), np.full(case.n_branch, 50.0)
    vm[[4, 9]], loading[6] = (0.9, 1.1), 120
    texts = {text.get_text() for text in draw_network(case, vm, loading, extremes=True).axes[0].texts}
    assert texts == {"bus 5: 0.9", "bus 10: 1.1", f"{element_name(case, 'branch', 7)}: 120%"}
