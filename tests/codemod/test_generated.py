"""A quick sample of the generated programs. `tests/generated` says how to run more."""

from generated import comparison
from generated.idioms import IDIOMS, MODULE
from generated.programs import programs
from hypothesis import HealthCheck, Phase, given, seed, settings

from exportable.codemod import RULES


def test_safe_fixes_change_nothing():
    rewritten = set()

    @seed(0)
    @settings(
        max_examples=200,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs())
    def compare(source):
        found = comparison.differences(source)
        assert not found
        if found is not None:
            rewritten.add(source)

    compare()
    assert len(rewritten) > 80


def test_each_rule_with_a_fix_has_idioms():
    covered = {code for codes in IDIOMS for code in codes.split()}
    fixing = {code for code, rule in RULES.items() if rule.safety == "safe" and not rule.whole_file}
    assert fixing - covered == {"EX501"}  # which is about whole functions


def test_the_comparison_notices_what_a_bad_fix_would_change():
    def changes(check, old, new):
        sources = (
            MODULE.replace("<constructor>", "").replace("<table>", "n").replace("<body>", body)
            for body in (old, new)
        )
        with comparison.loaded(next(sources)) as a, comparison.loaded(next(sources)) as b:
            return " ".join(check(a, b))

    def traced(a, b):
        return comparison.traced(a, {"on disk": b}, 0, True)

    eagerly, scripted = comparison.eagerly, comparison.scripted
    assert "exception" in changes(eagerly, "return x", "0 / (b - 1); return x")
    assert "aliasing" in changes(eagerly, "return x", "return x.clone()")
    assert "outputs" in changes(eagerly, "return x * 1", "return x.contiguous() * 1")
    assert "gradients" in changes(eagerly, "return x + x", "return x + x.detach()")
    assert "state" in changes(eagerly, "return x", "self.last = 1; return x")
    assert "no longer scripts" in changes(scripted, "return x", "return (lambda: x)()")
    assert "no longer right" in changes(traced, "return x * w", "return x * int(w)")
