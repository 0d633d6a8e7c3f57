from farm.analysis.ranking import rankings_of
from made_up import case


def order(*rows):
    (ranking,) = rankings_of(rows)
    return [one.name for one in ranking.entries]


def test_candidates_from_different_cards_are_ranked_by_speedup():
    assert order(case("on_a_fast_card", 2.0, speedup=1.5), case("on_a_slow_card", 3.0, speedup=2.5)) == [
        "on_a_slow_card",
        "on_a_fast_card",
    ]


def test_being_doubted_does_not_lift_a_candidate():
    doubted, honest = case("doubted", 330.0, timer="wall", speedup=60 / 330), case("honest", 300.0, speedup=5 / 300)
    assert order(doubted, case("broken", "wrong"), honest) == ["honest", "doubted", "broken"]
