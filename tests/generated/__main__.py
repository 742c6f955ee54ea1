"""Compare many different programs, and print each that a fix changed: `COUNT [SEED]`."""

import contextlib
import sys

from hypothesis import HealthCheck, Phase, given, seed, settings

from generated.comparison import differences, fixed_on_disk
from generated.programs import programs

count, chosen_seed = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
verdicts = {}


class EnoughError(BaseException):
    pass


@seed(chosen_seed)
@settings(
    max_examples=10 * count,
    phases=[Phase.generate],
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(programs())
def compare(source):
    if len(verdicts) == count:
        raise EnoughError
    if source not in verdicts:
        verdicts[source] = found = differences(source)
        if found:
            bodies = (
                text.partition("x.shape\n")[2] for text in (source, fixed_on_disk(source).source)
            )
            print(f"=== {found}", *bodies, sep="\n", flush=True)


with contextlib.suppress(EnoughError):
    compare()
rewritten = [found for found in verdicts.values() if found is not None]
changed = sum(map(bool, rewritten))
print(f"{len(verdicts)} programs, {len(rewritten)} rewritten, {changed} changed by it")
sys.exit(changed > 0)
