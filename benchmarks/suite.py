"""Run the models of docs/benchmarks.md, and write its tables and its chart.

python -m benchmarks.suite --hitnet path/to/TinyHITNet
"""

import dataclasses
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks import tables
from benchmarks.compare import as_app, compare, save
from benchmarks.settings import Settings
from benchmarks.waiting.tables import sections
from exportable.cli import terminal
from exportable.cli.spec import ModelSpec
from exportable.cli.terminal import UsageError
from exportable.codemod.files import write_atomically

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
START, END = "<!-- results:start -->", "<!-- results:end -->"


@dataclasses.dataclass(frozen=True)
class Case:
    title: str
    model: str
    arguments: str = ""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    #: The scaling series that it is a point of.
    series: str | None = None
    #: Settings that differ from the command line's.
    overrides: dict[str, Any] = dataclasses.field(default_factory=dict)
    by_default: bool = True


_OURS_ONLY = {"peers": "none", "exporters": "dynamo"}
_VOLUMES = "spatial_dims=3 in_channels=1 out_channels=5"


def _volume(side: int) -> tuple[str]:
    return (f"1x1x{side}x{side}x{side}",)


def _swin_unetr(side: int, **overrides: Any) -> Case:
    arguments = f"{_VOLUMES} feature_size=48 use_checkpoint=True"
    title = f"SwinUNETR, {side}³"
    return Case(title, "monai:SwinUNETR", arguments, _volume(side), (), "SwinUNETR", overrides)


def _hitnet(size: str, **overrides: Any) -> Case:
    model, inputs = "{hitnet}/models/hit_net_sf.py:HITNet_SF", (f"1x3x{size}:-1..1",) * 2
    return Case(f"HITNet_SF, {size}", model, "", inputs, ("disp",), "HITNet_SF", overrides)


CASES = {
    "mvit_v2_s": Case("mvit_v2_s", "torchvision:mvit_v2_s"),
    "hitnet_180": _hitnet("180x320"),
    "swin_unetr_96": _swin_unetr(96),
    "swin_unetr_default": dataclasses.replace(
        _swin_unetr(96, target="onnxruntime", peers="dynamo", exporters="dynamo"),
        title="SwinUNETR, 96³, default target",
        series=None,
    ),
    "unet": Case(
        "UNet, 96³",
        "monai:UNet",
        f"{_VOLUMES} channels=16,32,64,128,256 strides=2,2,2,2 num_res_units=2",
        _volume(96),
    ),
    "segresnet": Case("SegResNet, 96³", "monai:SegResNet", _VOLUMES, _volume(96)),
    "dynunet": Case(
        "DynUNet, 64³",
        "monai:DynUNet",
        f"{_VOLUMES} kernel_size=3,3,3,3 strides=1,2,2,2 upsample_kernel_size=2,2,2",
        _volume(64),
    ),
    "resnet50": Case("resnet50", "torchvision:resnet50", overrides={"export_repeats": 3}),
    "hitnet_360": _hitnet("360x640", **_OURS_ONLY),
    "hitnet_720": _hitnet("720x1280", **_OURS_ONLY, gigabytes=20),
    "swin_unetr_64": _swin_unetr(64, **_OURS_ONLY),
    "swin_unetr_128": _swin_unetr(128, **_OURS_ONLY, gigabytes=18, resident_gigabytes=18),
    "sam": Case("SAM's image encoder, ViT-B", "timm:samvit_base_patch16", by_default=False),
    "swin_t": Case("swin_t", "torchvision:swin_t", by_default=False),
    "mvit_v1_b": Case("mvit_v1_b", "torchvision:mvit_v1_b", by_default=False),
}


def _spec(case: Case, hitnet: Path | None) -> ModelSpec:
    return ModelSpec(
        case.model.format(hitnet=hitnet),
        arguments=case.arguments.split(),
        inputs=list(case.inputs),
        outputs=list(case.outputs),
    )


def _choose(names: list[str], hitnet: Path | None) -> list[str]:
    possible = [name for name, case in CASES.items() if hitnet or "{hitnet}" not in case.model]
    for name in names:
        if name not in CASES:
            raise UsageError(f"no case is named {name!r}. The cases: {', '.join(CASES)}")
        if name not in possible:
            raise UsageError(f"{name} needs --hitnet")
    if hitnet and not (hitnet / "models" / "hit_net_sf.py").is_file():
        raise UsageError(f"--hitnet {hitnet} is not a checkout of zjjMaiMai/TinyHITNet")
    return names or [name for name in possible if CASES[name].by_default]


def render(results: Path, page: Path) -> None:
    """Rewrite the part of `page` between the markers, and the chart beside it."""
    from benchmarks.chart import draw

    saved = {path.stem: json.loads(path.read_text()) for path in results.glob("*.json")}
    codemod = saved.pop("codemod", None)
    names = dict.fromkeys([*CASES, *sorted(saved)])
    models = [saved[name] for name in names if "graphs" in saved.get(name, ())]
    text = page.read_text(encoding="utf-8") if page.is_file() else ""
    before, _, rest = text.partition(START)
    if END not in rest:
        raise UsageError(f"{page} lacks the markers {START} and {END}")
    chart = page.with_suffix(".png")
    if compared := tables.with_peers(models):
        draw(compared, chart)
    body = "\n\n".join([tables.page(models, codemod, chart.name), *sections(saved)])
    write_atomically(page, f"{before}{START}\n\n{body}\n\n{rest[rest.index(END) :]}".encode())


def main(
    settings: Settings,
    names: Annotated[list[str] | None, typer.Argument(help=f"Some of {', '.join(CASES)}.")] = None,
    hitnet: Annotated[
        Path | None, typer.Option(help="A checkout of zjjMaiMai/TinyHITNet. HITNet needs it.")
    ] = None,
    results: Annotated[Path, typer.Option(help="The folder of one JSON file a case.")] = RESULTS,
    page: Annotated[Path, typer.Option(help="The page to write the tables into.")] = PAGE,
    render_only: Annotated[bool, typer.Option("--render-only", help="Measure nothing.")] = False,
) -> None:
    """Measure each case, saving it as it ends, then write the page from all saved results."""
    fine, is_for_page = True, (settings.device, settings.precision) == ("cpu", "float32")
    if not is_for_page:
        results /= f"{settings.device}-{settings.precision}"
    for name in [] if render_only else _choose(names or [], hitnet):
        case = CASES[name]
        try:
            mine = dataclasses.replace(settings, **case.overrides)
            result = compare(name, _spec(case, hitnet), mine)
        except UsageError as error:
            terminal.tell("error", f"{name}: {error}")
            fine = False
            continue
        result |= {"title": case.title, "series": case.series}
        save(results / f"{name}.json", result)
        print(f"{case.title}\n\n{tables.details(result)}\n", flush=True)
        fine &= tables.all_ours_right(result)
    if is_for_page:
        render(results, page)
    raise typer.Exit(0 if fine else 1)


app = as_app(main)

if __name__ == "__main__":
    app()
