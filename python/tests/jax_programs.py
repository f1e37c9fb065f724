"""What needs a process of its own: several devices, and programs that another process compiled.

The arguments are a function's name and a folder that the processes share.
"""

import importlib
import pickle
import sys
from pathlib import Path

import jax
import narrowcast
import numpy as np
from arrays import bytes_of, parts_of, sample
from jax.experimental import serialize_executable

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)

X = sample(4, 64)


def step(x):
    return narrowcast.fake_quantize(x, "nvfp4")


def on_meshes():
    rows = jax.sharding.PartitionSpec("rows")
    for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
        mesh = jax.make_mesh((2,), ("rows",), (kind,))
        with jax.set_mesh(mesh):
            x = jax.device_put(X, jax.NamedSharding(mesh, rows))
            # The global scale tells the whole tensor from its shards.
            quantized = jax.jit(lambda x: narrowcast.quantize(x, "nvfp4"))(x)
            assert parts_of(quantized) == parts_of(narrowcast.quantize(X, "nvfp4"))
            by_shards = jax.shard_map(step, in_specs=rows, out_specs=rows)
            for function, expected in [(step, step(X)), (by_shards, np.vstack([step(X[:2]), step(X[2:])]))]:
                gradient = jax.jit(jax.grad(lambda x, function=function: (function(x) ** 2).sum() / 2))(x)
                assert bytes_of(gradient) == bytes_of(expected)


def count_cache_hits(folder):
    jax.config.update("jax_compilation_cache_dir", str(folder / "cache"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    assert bytes_of(jax.jit(step)(X)) == bytes_of(step(X))
    return events.count("/jax/compilation_cache/cache_hits")


def first(folder):
    on_meshes()
    compiled = jax.jit(step).lower(X).compile()
    (folder / "program").write_bytes(pickle.dumps(serialize_executable.serialize(compiled)))
    jax.clear_caches()
    assert count_cache_hits(folder) == 0


def second(folder):
    importlib.import_module("narrowcast.jax")

    # Nothing has been traced or compiled here yet.
    stored = pickle.loads((folder / "program").read_bytes())
    program = serialize_executable.deserialize_and_load(*stored, execution_devices=jax.devices()[:1])
    assert bytes_of(program(X)) == bytes_of(step(X))
    assert count_cache_hits(folder) == 1


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
