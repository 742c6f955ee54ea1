"""What the codes of findings mean, for `exportable explain`. Never imports torch."""

EXPLANATIONS = {
    "broken-plugin": (
        "A package that offers patches through the `exportable.patches` entry point failed to"
        " import, so its patches are missing. Repair or uninstall it."
    ),
    "constant-output": (
        "An output was the same for every input that was tried, such as an empty mask or one label,"
        " so a graph that ignores its input would match too. Verify with trained weights and an"
        " example on which that output has content."
    ),
    "control-flow": (
        "A branch or a loop of Python's has become an If or a Loop in the graph, because the"
        " graph was not right without it. Nothing needs doing."
    ),
    "cpu-node": (
        "A GPU provider of onnxruntime has no kernel for a node, so the CPU runs it, and its inputs"
        " and outputs are copied there and back. Arithmetic on sizes belongs on the CPU, and is not"
        " listed."
    ),
    "cuda-scope": (
        "The graph is for the CUDA provider, and the trials ran on the CPU. They show that the"
        " graph is right, but not what the GPU's kernels make of it."
    ),
    "empty-output": (
        "The model's outputs were empty in a trial, so a match proves little. Use an example that"
        " gives some."
    ),
    "export-failed": (
        "The exporter raised an exception. The finding names the line of the model that led to it."
    ),
    "exporter-at-fault": (
        "The model computes the same with and without patches, and the graph differs. The finding"
        " names the first module that diverges. Look there for Python that reads a size or a"
        " value; `exportable check` finds most."
    ),
    "exporter-chosen": (
        "`auto` tried both exporters, and neither made a graph. This tells how the other failed."
    ),
    "fix-at-fault": (
        "A fix in memory made the export fail or the graph wrong, so that function was exported"
        " as it is written. Please report it."
    ),
    "fixed-axis": (
        "An axis was asked for as dynamic, and the graph declares one size for it. Something in"
        " the model fixed it: `patched` names the line."
    ),
    "float64-narrowed": (
        "onnxruntime's CPU provider lacks a float64 kernel for an operator, so the graph computes"
        " that node in float32. It is not done where a GPU is present, or if the graph's inputs or"
        " outputs are float64, unless the target is `cpu`."
    ),
    "fresh-weights": (
        "Many weights are all 0 or all 1, as before training. They silence parts of the model,"
        " where a fault then cannot show. Verify with trained weights."
    ),
    "frozen-size": (
        "Python read a size that may vary, as `int(h * 0.7)`, `if h > 7:` or `for t in range(n):`"
        " do, and the graph holds only what happened for the example. `exportable fix` rewrites"
        " most such lines; for the rest, use tensor operations or make the axis static."
    ),
    "frozen-value": (
        "Python read the contents of a tensor that comes from the input, through `.item()`,"
        " `.numpy()` or an `if`, and the graph holds the example's. Keep the value in a tensor,"
        " and choose between results with `torch.where`."
    ),
    "kept-float32": (
        "How much of a float16 graph computes in float16, and which modules keep steps in float32"
        " and why. It is a warning if most multiply-adds stay in float32. The report's"
        " `kept_in_float32` has every module."
    ),
    "large-constants": (
        "The graph holds constants far larger than the model's weights. A grid, a mask or a"
        " repeated tensor was folded into the file: broadcast it instead."
    ),
    "lazy-modules": (
        "A lazy module had not been called yet. It got random weights, as at any first call, and"
        " keeps them."
    ),
    "load-error": ("The runtime refuses to load the graph. The finding quotes its message."),
    "mismatch": (
        "The graph's outputs differ from the model's by more than the tolerance, float noise and"
        " near-ties explain."
    ),
    "misnamed": (
        "An input or output of the graph has the name of another of the model's, so a program that"
        " goes by names gets the wrong one. `input_names` and `output_names` go by position."
    ),
    "missing-weights": (
        "The weights are not with the graph: it was exported with `export_params=False`, or its"
        " external data file was moved or renamed."
    ),
    "narrowed-claim": (
        "The graph raises at a degenerate spatial size, such as a width of 1, which the model"
        " accepts. It is right from the size named, and its file says so. Declare that range to"
        " accept it."
    ),
    "near-ties": (
        "Most of an output hangs on near-tied decisions in the model itself, so a match proves"
        " little. Verify with trained weights and a real input."
    ),
    "no-detections": (
        "The detector found nothing, so boxes, masks and keypoints were not compared. Use trained"
        " weights and a picture that shows objects."
    ),
    "no-fixed-form": (
        "fixed_outputs=True takes a model with one detector, whose own parts are the library's. A"
        " wrapper may prepare the images, and pick or rescale the results, but not filter them."
    ),
    "detector-batch": (
        "A detector returns a list with an entry for each image, and a graph has a fixed number of"
        " outputs. With fixed_outputs=True they are padded and stacked, and the batch may vary."
    ),
    "candidates-capped": (
        "A graph with fixed outputs gives NMS only the best nms_candidates boxes of an image. They"
        " ran out before the output was full, so detections of lower score may be missing. The"
        " graph's output capped says when that happens."
    ),
    "noisy-output": (
        "The model's own float32 error is a large part of this output, so a match proves little."
    ),
    "not-finite": (
        "The model's outputs were all NaN or infinite, so a match proves little. Give inputs in"
        " the range that it expects."
    ),
    "not-written": ("The graph failed verification, so no file was written or replaced."),
    "opset": (
        "The graph has another opset than the one asked for. Dynamo keeps its own when it cannot"
        " convert the graph down. The tracer (`dynamo=False`) writes older opsets directly."
    ),
    "other-model": (
        "A module that shares nothing with the one given to `patched` was exported inside the"
        " block. It was exported without patches. A deep copy is another model."
    ),
    "output-type": (
        "An output has another type in the graph than in the model. It is an error between floats,"
        " integers and booleans, and a warning between two widths. An explicit cast settles it."
    ),
    "patch-at-fault": (
        "A patch made the export fail or the graph wrong, so the model was exported again without"
        " it. Pass `skip=` for that patch to save the search, and report it to its authors."
    ),
    "patch-overridden": (
        "A patch does the work of several methods, and some module overrides or hooks one of"
        " them. Around that module the original code runs."
    ),
    "precision-flips": (
        "A decision such as an `argmax` has so many near-ties that a lower precision changes a"
        " good part of an output: over 10 % in float16. Untrained weights and flat inputs do that."
        " The report's `precision_cost` says how far each output is off."
    ),
    "precision-loss": (
        "A graph of lower precision than its model is further off than the tolerance. For float16"
        " and bfloat16, the finding names the step whose rounding takes it there: keep that in"
        " float32. For int8, calibrate on inputs like the example, or raise the tolerance."
    ),
    "precision-range": (
        "A value is too large or too small for float16, which holds 0.00006 to 65,504 in full. A"
        " CPU hides that, and a GPU does not. Keep the step in float32, as"
        ' `export(precision="float16")` does.'
    ),
    "provider": (
        "A GPU provider of onnxruntime is installed but did not start, so the trials ran on the"
        " next one. Name a `provider` to make that an error. Or the CPU provider lacks a bfloat16"
        " kernel, so that only an emulation of the graph ran."
    ),
    "python-flow": (
        "A branch or a loop could not become an If or a Loop, for the reason given, so the graph"
        " holds only what the example did. The manual's page on control flow lists what can be"
        " captured."
    ),
    "random-operator": (
        "The graph draws random numbers, so the outputs that depend on them were compared by"
        " shape only. Pass the noise in as an input."
    ),
    "run-error": (
        "The model accepts these inputs and the graph fails on them, most often because a size"
        " was frozen at the example's."
    ),
    "runtime-at-fault": (
        "The graph is right in onnxruntime's CPU provider with optimisation off, and wrong in the"
        " runtime or at the optimisation level in use."
    ),
    "small-mismatch": (
        "At some shape the error is within the tolerance, but far above float noise and the error"
        " at the example's shape. Other weights may make it large."
    ),
    "state": (
        "Says how to start a graph that was exported with `state=True`, and how to feed its state"
        " back."
    ),
    "state-lost": (
        "With its state fed back, the graph differs from the model after a few calls. The model"
        " keeps something that is neither a tensor nor a number, or keeps it outside its modules"
        " and arguments."
    ),
    "state-start": (
        "The model's first calls do something of their own, such as skipping a step while a"
        " variable is None, and zeros for the state do not give the same. The graph is right from"
        " the call that the finding names."
    ),
    "stateful": (
        "The model keeps something from one call that changes the output of a later one. A graph"
        " has no memory, so it computes the first call every time. Pass the state in and out."
    ),
    "tensorrt-builder": (
        "NVIDIA's library crashed, raised or gave no answer while it built or loaded the engine."
        " It ran in a process of its own, so nothing else was harmed."
    ),
    "tensorrt-computed-pad": (
        "A Pad's amounts are computed in a graph whose sizes are static, which TensorRT has been"
        " reported to reject. Export with the tensorrt target."
    ),
    "tensorrt-data-dependent-shape": (
        "A shape depends on input values, as after NonZero or NMS. TensorRT then needs an output"
        " allocator; a mask or a fixed k avoids it."
    ),
    "tensorrt-driver": (
        "NVIDIA's builder asked for a GPU's driver to build this graph, and there is none here. So"
        " the graph was only checked against the documented limits."
    ),
    "tensorrt-float64": (
        "The graph computes in float64, which TensorRT does in float32. Sizes rounded from a"
        " float may then be off by one."
    ),
    "tensorrt-growing-topk": (
        "A TopK's k follows a size with no declared end, or the input's values, so it may pass"
        " what TensorRT allows. A sort is a TopK of everything."
    ),
    "tensorrt-if": (
        "The graph has an If, and TensorRT needs both branches to give tensors of one rank."
        " `squeeze(dim)` is the usual source."
    ),
    "tensorrt-instance-norm": (
        "InstanceNormalization has a dynamic spatial size, on which TensorRT's plugin has been"
        " reported to fail. The tensorrt target writes it as reductions."
    ),
    "tensorrt-nms": ("NMS gets more boxes than TensorRT considers. Keep the best ones first."),
    "tensorrt-operator": (
        "TensorRT's ONNX parser has no such operator. Compute it in another way, or supply a"
        " plugin."
    ),
    "tensorrt-opset": ("TensorRT's ONNX parser is not known to read this opset."),
    "tensorrt-option": ("TensorRT has the operator, but not with this option."),
    "tensorrt-range": (
        "An engine was built, and the builder warned that it can't run at one end of its range of"
        " sizes, which the model accepts."
    ),
    "tensorrt-rank": (
        "A tensor has more axes than TensorRT allows. Merge axes that stay next to each other."
    ),
    "tensorrt-refused": ("NVIDIA's parser or builder refused the graph, for the reason given."),
    "tensorrt-rtx": (
        "TensorRT-RTX lacks an operator that full TensorRT has. No engine was built, and that says"
        " nothing against the graph in full TensorRT."
    ),
    "tensorrt-scatter": (
        "ScatterND copies the whole tensor for each write. Build the tensor with `cat` or `where`."
    ),
    "tensorrt-scope": (
        "Says how far the graph got: checked against TensorRT's documented limits, built for a"
        " range of sizes, or built and run. Only the last shows that the engine is right."
    ),
    "tensorrt-topk": (
        "TopK asks for more values than TensorRT allows. A sort is a TopK of everything."
    ),
    "tensorrt-type": (
        "TensorRT has no int16 and no unsigned integers, but for uint8 inputs and outputs. The"
        " tensorrt target computes uint8 and int16 in int32."
    ),
    "tied-scores": (
        "So many scores tie that the model's own choice of detections is arbitrary, and few could"
        " be compared. Verify with trained weights."
    ),
    "training-mode": (
        "A module was in training mode during the export. Dynamo then keeps Dropout and batch"
        " statistics, while the tracer drops them. Call `model.eval()` first."
    ),
    "unchecked": (
        "The graph could not be run here, so nothing is known of it. The finding says what was"
        " missing."
    ),
    "unsupported-argument": (
        "An operator was called with an argument that the exporter is known to get wrong, and that"
        " its patch can't handle. The finding says what to write instead."
    ),
    "untried-path": (
        "No input that was tried took this side of an If, or ran a Loop for this many turns, so"
        " that part of the graph was not compared with the model. Pass an input that leads there"
        " as one of the `examples`."
    ),
    "untried-size": (
        "The end of a declared range would take too much memory, so the graph was not run there."
        " Name that size with `shapes=` or `--also-at` to run it anyway."
    ),
    "unverified-axis": (
        "An axis is dynamic in the graph, but the model rejected every other size that was tried."
        " Name one that it accepts, with `shapes=` or `--also-at`."
    ),
    "upstream-changed": (
        "A patch was written for other code than the code that is installed, so it was not"
        " applied. If you have read both and it still fits, apply it with `bind=` and verify the"
        " graph. `skip=` silences the finding."
    ),
    "wrong-graph": (
        "The new graph was run, and differs from the model, but no Python line is seen to have"
        " frozen anything. `exportable.verify` names the first module that diverges."
    ),
}
