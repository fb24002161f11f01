"""Compile every fit and prediction for an H100 with no card at hand, and lower each for a TPU.

It needs JAX's CUDA plugin, which `make h100` installs. It fails if a program is past its budget.
"""

import argparse
import fnmatch
import functools
import json
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies

import jaxclassic as jc
from benchmarks import hlo
from benchmarks.models import MODELS, RECOMMENDERS
from benchmarks.report import table
from jaxclassic.ocr import networks

BUDGETS = Path(__file__).with_name("h100_budgets.json")
BUDGETED = ("temporaries", "waiting_loops", "waits_per_iteration", "most_repeats", "kernels")
_SLACK = 1.05
_CARD_BYTES = 80e9
# A GpuTargetConfigProto for the H100 SXM.
_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  memory_bandwidth: 3352320000000 device_memory_size: 84942979072 l2_cache_size: 52428800
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
}
"""


def _array(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


# Each of these yields a program's name, its function and its arguments. The first is the data.


def _on_rows(name):
    model = MODELS[name]
    X = _array(*model.card)
    y = _array(len(X), dtype=np.float32 if model.target == "numbers" else np.int32)
    fit = jax.jit(model.fit)
    yield name, fit, (X, y)
    rows = _array(min(len(X), 2**22), X.shape[1])  # a distance to each centre must fit too
    yield (
        f"{name}: predict",
        lambda X, fitted: model.predict(fitted, X),
        (rows, fit.eval_shape(X, y)),
    )


def _svm_grid(name):
    def fits(X, y, C):
        return jax.vmap(lambda C: jc.svm.fit(X, y, C=C, n_classes=2))(C)

    yield name, fits, (_array(24_000, 80), _array(24_000, dtype=np.int32), _array(40))


def _recommender(name, n_users=2**20, n_items=2**17, n_ratings=2**27):
    """The host holds a rating for each user, and the program is given lists of the full size."""
    users = np.arange(n_users)
    ratings = jc.recommend.Ratings.from_triples(users, users % n_items, 1.0 + users % 5)

    def full(lists):
        shapes = jax.tree.map(lambda leaf: _array(*leaf.shape, dtype=leaf.dtype), lists)
        long = {"other": _array(n_ratings, dtype=np.int32), "value": _array(n_ratings)}
        return type(lists)(**{**vars(shapes), **long, "longest": 2**15})

    arrays = ratings.arrays._replace(mean=_array(), spread=_array())
    arrays = arrays._replace(by_user=full(arrays.by_user), by_item=full(arrays.by_item))

    def fit(arrays):
        vars(ratings)["arrays"] = arrays
        return jax.tree.map(lambda leaf: leaf[0], jc.recommend.fit(ratings, **options).draws)

    options, fit = RECOMMENDERS[name] | {"ranking": False}, jax.jit(fit)
    yield name, fit, (arrays,)
    pairs = (_array(2**24, dtype=np.int32),) * 2
    yield f"{name}: predict", lambda pairs, f: f.predict(*pairs), (pairs, fit.eval_shape(arrays))


def _ocr(name):
    def weights(layers):
        return jax.eval_shape(lambda: networks.random_weights(jax.random.key(0), layers))

    def detect(images, weights):
        return networks.detector_outputs(weights, images)

    def read(strips, weights):
        return networks.reader_outputs(weights, strips, jnp.ones((len(strips), 256)))

    yield f"{name}: detector", detect, (_array(64, 1024, 1024), weights(networks.DETECTOR))
    yield f"{name}: reader", read, (_array(1024, 32, 1024), weights(networks.READER))


PROGRAMS = {
    **dict.fromkeys(MODELS, _on_rows),
    "kernel SVM, 40 values of C": _svm_grid,
    **dict.fromkeys(RECOMMENDERS, _recommender),
    "OCR": _ocr,
}


@functools.cache
def _on_the_card():
    jax.devices()  # the plugin is found as the backends start
    card = topologies.get_topology_desc(platform="cuda", target_config=_H100, topology="1x1x1")
    return jax.NamedSharding(jax.sharding.Mesh(card.devices, ("card",)), jax.P())


def _compiled(f, arguments):
    placed = jax.tree.map(lambda leaf: leaf.update(sharding=_on_the_card()), arguments)
    program = jax.jit(f).lower(*placed).compile()
    memory = program.memory_analysis()
    parts = jax.tree.leaves(arguments[0])
    data_bytes = sum(part.size * part.dtype.itemsize for part in parts)
    others = memory.argument_size_in_bytes + memory.output_size_in_bytes
    return {
        "size": " × ".join(f"{side:,}" for side in max(parts, key=lambda part: part.size).shape),
        "temporaries": round(memory.temp_size_in_bytes / data_bytes, 3),
        "temporary_bytes": memory.temp_size_in_bytes,
        "total_bytes": memory.temp_size_in_bytes + others,
        **hlo.figures(hlo.read(program.as_text())),
    }


def tpu_faults(f, arguments):
    """What a TPU could not run, or would round, in the program of `f`."""
    text = jax.jit(f).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    found = {
        "float64": re.search(r"[<x]f64>", text),
        "a host callback": "callback" in text,
        "a product at reduced precision": any(line.count("HIGHEST") < 2 for line in products),
    }
    return [f"its TPU program has {fault}" for fault, present in found.items() if present]


def _examine(name):
    with jc.tuned_for("gpu"):
        found = {title: _compiled(f, arguments) for title, f, arguments in PROGRAMS[name](name)}
    with jc.tuned_for("tpu"):
        for title, f, arguments in PROGRAMS[name](name):
            found[title]["faults"] = tpu_faults(f, arguments)
    return found


def faults(found, budget):
    """Each way in which a program is past its budget."""
    if budget is None:
        return [*found["faults"], "it has no budget"]
    past = [
        f"{figure} is {found[figure]:,}, and the budget is {budget[figure]:,}"
        for figure in BUDGETED
        if found[figure] > _SLACK * budget[figure] + 0.005
    ]
    too_large = ["it does not fit on the card"] * (found["total_bytes"] > _CARD_BYTES)
    return [*found["faults"], *past, *too_large]


def markdown(results):
    headings = (
        "Program", "Data", "Temporaries", "Loops and branches that wait", "Waits in an iteration",
        "Most waits in one step", "Kernels in the inner loop", "Predicting: temporaries, waits",
    )  # fmt: skip

    def cells(name, found):
        each = ", ".join(found["waits_at_each"])
        used = results.get(f"{name}: predict")
        return [
            name, found["size"],
            f"{found['temporaries']:,.2f} X ({found['temporary_bytes'] / 1e9:.1f} GB)",
            f"{found['waiting_loops']}" + f" ({each})" * bool(each),
            f"{found['waits_per_iteration']:,}", f"{found['most_repeats']:,}",
            f"{found['kernels']:,} ({found['inner_loop']})",
            f"{used['temporaries']:,.2f} X, {used['most_repeats']:,}" if used else "",
        ]  # fmt: skip

    rows = [cells(*pair) for pair in results.items() if not pair[0].endswith(": predict")]
    return "\n".join(table(headings, rows)) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Models: {'; '.join(PROGRAMS)}")
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'K-means*'")
    parser.add_argument("--out", type=Path, default=Path("build/h100"))
    parser.add_argument("--jobs", type=int, default=min(8, os.cpu_count() or 1))
    parser.add_argument("--set-budgets", action="store_true", help="to this run's figures")
    options = parser.parse_args()
    names = [name for name in PROGRAMS if any(fnmatch.fnmatch(name, p) for p in options.patterns)]
    if not names:
        parser.error(f"no model matches {' '.join(options.patterns)}")
    os.environ.update(JAX_PLATFORMS="cpu", JAXCLASSIC_CACHE="off", TF_CPP_MIN_LOG_LEVEL="2")
    budgets, results, failures = json.loads(BUDGETS.read_text()), {}, []
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for name, job in [(name, pool.submit(_examine, name)) for name in names]:
            if error := job.exception():
                failures.append(f"{name}: {type(error).__name__}: {error}\n{error.__cause__ or ''}")
            else:
                results |= job.result()
            print(name, "did not compile" if error else "compiled", flush=True)
    if options.set_budgets:
        budgets |= {name: {key: found[key] for key in BUDGETED} for name, found in results.items()}
        lines = (f" {json.dumps(name)}: {json.dumps(budgets[name])}" for name in sorted(budgets))
        BUDGETS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name, found in results.items():
        failures += [f"{name}: {fault}" for fault in faults(found, budgets.get(name))]
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "report.json").write_text(json.dumps(results, indent=1))
    (options.out / "report.md").write_text(markdown(results), "utf-8")
    print(f"\n{markdown(results)}\nCompiled, and not timed. Written to {options.out}.")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
