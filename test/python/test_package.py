"""The Python package. TensorFlow is loaded in this process too."""

import os
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import qopt
from lite_graph import interpret

import tools

EXAMPLE = tools.ROOT / "examples/fashion-mnist"
TWO_INPUTS = b"""
qopt.variable {sym_name = "total", type = tensor<1x2xf32>}
func.func @main(%a: tensor<?x2xf32> {qopt.name = "a:0", qopt.signature_name = "a"},
                %b: tensor<1x2xf32> {qopt.name = "b"}) -> (tensor<?x2xf32>, tensor<?x2xf32>) {
  %0 = qopt.sub %a, %b : (tensor<?x2xf32>, tensor<1x2xf32>) -> tensor<?x2xf32>
  %1 = qopt.mul %a, %b : (tensor<?x2xf32>, tensor<1x2xf32>) -> tensor<?x2xf32>
  return %0, %1 : tensor<?x2xf32>, tensor<?x2xf32>
}
func.func @count(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %old = qopt.read_variable {variable = @total} : () -> tensor<1x2xf32>
  %new = qopt.add %old, %x : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
  qopt.assign_variable %new {variable = @total} : (tensor<1x2xf32>) -> ()
  return %new : tensor<1x2xf32>
}
"""
PAIR = TWO_INPUTS[TWO_INPUTS.index(b"func") : TWO_INPUTS.index(b"func.func @count")]
A, B = np.random.default_rng(0).normal(size=(2, 20, 1, 2)).astype(np.float32)


@pytest.fixture(scope="module")
def model():
    return qopt.load(EXAMPLE / "classifier.tflite")


@pytest.fixture(scope="module")
def images():
    return np.load(EXAMPLE / "calibration.npz")["image"].astype(np.float32)


@pytest.fixture(scope="module")
def quantized(model, images):
    return qopt.quantize(model, images, method="minmax", scheme="int8")


def test_result_is_that_of_the_command_line(quantized, tmp_path):
    printed = tools.qopt("quantize", EXAMPLE / "classifier.tflite", "--method=minmax",
                         "--scheme=int8", "--calib", EXAMPLE / "calibration.npz",
                         "-o", tmp_path / "cli.tflite")  # fmt: skip
    quantized.save(tmp_path / "python.tflite")
    assert (tmp_path / "python.tflite").read_bytes() == (tmp_path / "cli.tflite").read_bytes()
    untimed, _ = quantized.summary.split("Time: ")
    assert untimed and printed.startswith(untimed)


@pytest.mark.parametrize("command", ["quantize", "compile", "compare"])
def test_an_unknown_option_is_named(command, model):
    arguments = {"quantize": [model], "compile": [model], "compare": [model, model, "data.npz"]}
    with pytest.raises(qopt.Error, match="no option 'no-such'; there are .*input-shape"):
        getattr(qopt, command)(*arguments[command], no_such=1)


def test_compiled_model_gives_the_reference_kernels_values(quantized, images):
    compiled = qopt.compile(qopt.load(quantized.to_bytes()))
    samples = images[:8].reshape(-1, *compiled.inputs[0].shape)
    expected = interpret(quantized.to_bytes(), [samples])[0]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(compiled, [*samples] * 20)), [*expected] * 20)
    assert np.array_equal(qopt.compile(quantized, threads=2)(samples[0]), expected[0])

    x = samples[0]
    for form in (x[0], x.astype(">f8"), np.asfortranarray(x), x.tolist()):
        assert np.array_equal(compiled(form), expected[0])
    with pytest.raises(qopt.Error, match=r"needs the shape \[1, 28, 28, 1\], but has \[784\]"):
        compiled(x.ravel())


def test_names_signatures_and_state():
    compiled = qopt.compile(qopt.load(TWO_INPUTS), input_shape={"a": (3, 2)})
    a, b = A[:3, 0], B[0]
    for outputs in (compiled(a, b), compiled(a, b=b), compiled(b=b, a=a)):
        assert np.array_equal(outputs, (a - b, a * b))
    with pytest.raises(TypeError, match="takes the inputs 'a:0', 'b'"):
        compiled(a, c=b)
    assert [compiled.run("count", [1, 2]).tolist() for _ in "12"] == [[[1, 2]], [[2, 4]]]
    compiled.reset()
    assert compiled.run("count", [1, 2]).tolist() == [[1, 2]]


def write_raw_hdf5(path, samples):
    with h5py.File(path, "w") as file:
        file.create_group("value").attrs["rawData"] = "1"
        for number, sample in enumerate(samples):
            for position, array in enumerate(sample):
                file[f"value/{number}/{position}"] = bytearray(array.tobytes())


@pytest.mark.parametrize(
    ("sample", "message"),
    [((A[0], B[:2]), "16 raw bytes for input 'b'"), ((A[0], B[0], B[0]), "3 arrays for 2 inputs")],
)
def test_raw_hdf5_that_does_not_fit(sample, message, tmp_path):
    write_raw_hdf5(tmp_path / "raw.h5", [sample])
    with pytest.raises(qopt.Error, match=message):
        qopt.quantize(qopt.load(PAIR), tmp_path / "raw.h5")


def test_every_form_of_samples_gives_one_result(tmp_path):
    np.savez(tmp_path / "samples.npz", a=A, b=B)
    with h5py.File(tmp_path / "samples.h5", "w") as file:
        for number, sample in enumerate(zip(A, B, strict=True)):
            file[f"value/{number}/0"], file[f"value/{number}/1"] = sample
    write_raw_hdf5(tmp_path / "raw.h5", zip(A, B, strict=True))

    def reusing_its_buffers():
        buffers = [np.empty_like(A[0]), np.empty_like(B[0])]
        for buffers[0][:], buffers[1][:] in zip(A, B, strict=True):
            yield buffers

    pair = qopt.load(PAIR)
    forms = [
        {"a": A, "b": B.astype(np.float64)}, np.load(tmp_path / "samples.npz"),
        tmp_path / "samples.npz", str(tmp_path / "samples.h5"), zip(A, B, strict=True),
        tmp_path / "raw.h5",
        reusing_its_buffers, ({"b": b, "a:0": a} for a, b in zip(A, B, strict=True)),
        [("serving_default", {"a": a, "b": b}) for a, b in zip(A, B, strict=True)],
    ]  # fmt: skip
    results = {str(qopt.quantize(pair, form, method="minmax", scheme="int8")) for form in forms}
    assert len(results) == 1 and "!quant.uniform" in results.pop()


def test_ranges_in_place_of_samples():
    pair = qopt.quantize(qopt.load(PAIR), range={"a:0": (0, 255), "b": (0, 510)},
                         static_ranges=True, scheme="uint8", io_type="quantized")  # fmt: skip
    assert [(x.shape, x.dtype, x.scale) for x in pair.inputs] == [
        ((-1, 2), np.uint8, 1), ((1, 2), np.uint8, 2),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("samples", "message"),
    [([], "no samples"), ([A[0]], "a list of 2 arrays"), ({"a": A}, "'b'"),
     ([(A[0], B[0]), (A[0], B)], "sample 1 is"), ([(None, None)], "not made of numbers")],
)  # fmt: skip
def test_wrong_samples(samples, message):
    with pytest.raises(qopt.Error, match=message):
        qopt.quantize(qopt.load(PAIR), samples)


def test_errors_carry_the_diagnostics():
    with pytest.raises(qopt.Error) as error:
        qopt.load(b"\0\0\0\0TFL3")
    assert error.value.diagnostics == ["error: 'bytes' is damaged or cut short"]
    assert pickle.loads(pickle.dumps(error.value)).diagnostics == error.value.diagnostics


def test_poor_result_is_a_warning():
    with pytest.warns(qopt.ModelWarning, match="dB"):
        qopt.quantize(qopt.load(PAIR), {"a": A, "b": B}, scheme="int8", min_sqnr=90)


def test_progress_and_interruption(model, images):
    steps = []

    def interrupt(stage, done, total):
        steps.append((done, total))
        if len(steps) == 1:
            os.kill(os.getpid(), signal.SIGINT)

    # A shell starts a background job with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        qopt.quantize(model, images, progress=interrupt)
    signal.signal(signal.SIGINT, inherited)
    assert len(steps) == 1 and steps[0][1] > 0
    assert qopt.quantize(model, images[:2], method="minmax", scheme="int8").summary


def test_foreign_code_is_saved_but_not_run(quantized, images, tmp_path):
    compiled = qopt.compile(quantized, target="riscv64-linux-gnu", cpu="spacemit-x60", name="net")
    compiled.save(tmp_path / "net.o")
    assert (tmp_path / "net.o").read_bytes()[18] == 243
    assert f"NET_ARENA_BYTES {compiled.arena_bytes}" in (tmp_path / "net.h").read_text()
    with pytest.raises(qopt.Error, match="riscv64"):
        compiled(images[0])


def test_comparison_of_models_loaded_apart(model, quantized, images, tmp_path):
    labels = [np.argmax(y) for y in map(qopt.compile(model), images[:16])]
    comparison = qopt.compare(model, qopt.load(quantized.to_bytes()), images[:16], labels=labels)
    output = comparison.metrics["outputs"][0]
    assert 15 < output["sqnr_db"] < 60 and output["reference_accuracy"] == 1
    assert output["name"] in str(comparison) and "&lt;table" in comparison._repr_html_()
    comparison.save(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text() == comparison.page
    with pytest.raises(qopt.Error, match="Is a directory"):
        comparison.save(tmp_path)


def run_script(script, *arguments, **environment):
    """Runs Python code in a process of its own, and returns what it prints."""
    return tools.run(sys.executable, "-c", f"if 1:\n{script}", *arguments,
                     cwd=tools.BIN.parent / "python", env=os.environ | environment).stdout  # fmt: skip


def test_tensorflow_can_be_imported_afterwards():
    script = f"""
        import qopt
        compiled = qopt.compile(qopt.load({PAIR!r}))
        import tensorflow as tf
        x = tf.function(lambda x: x + 1, jit_compile=True)(tf.ones((1, 2)))
        print(qopt.compile(qopt.load({PAIR!r}))(x, x)[1], compiled(x, x)[1])"""
    assert run_script(script) == "[[4. 4.]] [[4. 4.]]\n"


def test_a_forked_child_works_on_what_it_inherits():
    script = """
        import multiprocessing, sys, numpy as np, qopt
        model = qopt.load(sys.argv[1] + "/classifier.tflite")
        images = np.load(sys.argv[1] + "/calibration.npz")["image"][:4]

        def work():
            quantized = qopt.quantize(model, images, method="minmax", scheme="int8")
            scores = qopt.compile(quantized)(images[0])
            unused.pop()
            return quantized.to_bytes(), scores.tolist(), threaded(images).tolist()

        threaded = qopt.compile(model, threads=2, input_shape={"image": (4, 28, 28, 1)})
        unused = [qopt.compile(qopt.load(sys.argv[2].encode()), threads=2) for _ in "12"]
        expected = work()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply(work) == expected == work())"""
    assert run_script(script, EXAMPLE, PAIR.decode()) == "True\n"


@pytest.mark.skipif(tools.IS_SANITIZED, reason="ASan is the allocator")
@pytest.mark.parametrize(
    ("allocator", "imports"),
    [("libjemalloc.so.2", "tensorflow, qopt"), ("libtcmalloc_minimal.so.4", "qopt")],
)
def test_another_allocator_is_preloaded(allocator, imports, tmp_path):
    script = f"""
        import sys, {imports}
        assert "{allocator}" in open("/proc/self/maps").read()
        model = qopt.load({PAIR!r})
        model.save(sys.argv[1] + "/pair.tflite")
        qopt.compile(model).save(sys.argv[1] + "/pair.so")
        print(qopt.compile(qopt.load(sys.argv[1] + "/pair.tflite"))([2, 3], [4, 5])[1])"""
    assert run_script(script, tmp_path, LD_PRELOAD=allocator) == "[[ 8. 15.]]\n"


def test_feedback():
    model, options = qopt.load(PAIR.replace(b"?", b"1")), {"feedback": "output0=a"}
    forms = [B, {"b": B}, list(B), [[x] for x in B], [{"b": x} for x in B]]
    quantized = [qopt.quantize(model, form, method="minmax", **options) for form in forms]
    assert len({str(each) for each in quantized}) == 1
    run = qopt.compile(model, internal_state=True, **options)
    before = np.cumsum(-B, 0) + B
    np.testing.assert_allclose([run(x) for x in B], before * B, 1e-4, 1e-5)
