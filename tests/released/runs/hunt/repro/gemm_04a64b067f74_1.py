# my_gemms.py:whole_tiles fails from m 65; m 64 passes; the other fields do not matter.
# Failed random: out at row 64, column 0 is 0, expected -0.0435791 (128× the budget); on standard-normal inputs;
# every wrong value is zero; 1 of 65 elements.
# gemm bfloat16 m=65 n=1 k=1
# python 3.11.7, torch 2.13.0+cpu, device AMD EPYC, threads 1
# This script exits non-zero while the fault is there.
import faulthandler
import importlib.util
import inspect
import sys
from math import inf, nan

import torch

faulthandler.enable()
sys.dont_write_bytecode = True
sys.path.insert(0, '/home/user/project')
spec = importlib.util.spec_from_file_location("kernel", '/home/user/project/my_gemms.py')
module = sys.modules["kernel"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
kernel = module.whole_tiles
DEVICE, SETTINGS = 'cpu', {}


def tensor(shape, dtype, numbers):
    return torch.tensor(numbers, dtype=torch.float64).to(dtype).view(shape)


# `expected` is the float64 result, NaN where undefined; `budget` is what rounding can explain.
CALLS = [
    {'inputs': {
        'a': tensor([65, 1], torch.bfloat16, [-1.125, -1.1562, -0.25, -0.43359, 0.84766, 0.69141, -0.31641, -2.1094,
            0.32227, -1.2656, 0.34961, 0.30859, 0.11963, 1.2344, 1.1172, -0.24707, -1.3516, -1.6953, 0.56641,
            0.79297, 0.59766, -1.5547, -0.3418, 1.8516, 0.75, -0.58594, -0.17383, 0.18359, 1.3906, 1.5859, 0.94531,
            -0.84375, -0.61328, 0.031494, -0.49219, 0.24805, 0.43945, 0.1123, 0.64062, 0.44141, -0.10254, 0.79297,
            -0.28906, 0.05249, 0.52344, 2.2969, -1.4688, -1.5859, -0.67188, 0.92188, 1.1094, 1.2891, -1.4766,
            2.5625, -0.47266, 0.33594, 1.5078, -0.55078, -0.48047, -0.5, -1.0703, 1.1172, -0.14062, 0.80469,
            0.32812]),
        'b': tensor([1, 1], torch.bfloat16, [-0.13281]),
    },
     'expected': {
        'out': tensor([65, 1], torch.float64, [0.1494140625, 0.1535644531, 0.033203125, 0.05758666992,
            -0.1125793457, -0.09182739258, 0.04202270508, 0.2801513672, -0.04280090332, 0.1680908203,
            -0.04643249512, -0.04098510742, -0.01588821411, -0.1639404297, -0.1483764648, 0.03281402588,
            0.1795043945, 0.2251586914, -0.07522583008, -0.1053161621, -0.0793762207, 0.2064819336, 0.04539489746,
            -0.2459106445, -0.099609375, 0.07781982422, 0.02308654785, -0.02438354492, -0.1846923828, -0.2106323242,
            -0.1255493164, 0.1120605469, 0.08145141602, -0.004182815552, 0.06536865234, -0.03294372559,
            -0.05836486816, -0.01491546631, -0.08508300781, -0.05862426758, 0.01361846924, -0.1053161621,
            0.03839111328, -0.006971359253, -0.06951904297, -0.3050537109, 0.1950683594, 0.2106323242,
            0.08923339844, -0.1224365234, -0.1473388672, -0.1712036133, 0.196105957, -0.3403320312, 0.0627746582,
            -0.04461669922, -0.2002563477, 0.07315063477, 0.06381225586, 0.06640625, 0.1421508789, -0.1483764648,
            0.01867675781, -0.1068725586, -0.04357910156]),
    },
     'budget': {
        'out': tensor([65, 1], torch.float32, [0.00117, 0.0012, 0.00026, 0.000451, 0.000881, 0.000719, 0.000329,
            0.00219, 0.000335, 0.00132, 0.000364, 0.000321, 0.000124, 0.00128, 0.00116, 0.000257, 0.00141, 0.00176,
            0.000589, 0.000825, 0.000621, 0.00162, 0.000355, 0.00193, 0.00078, 0.000609, 0.000181, 0.000191,
            0.00145, 0.00165, 0.000983, 0.000877, 0.000638, 3.27e-05, 0.000512, 0.000258, 0.000457, 0.000117,
            0.000666, 0.000459, 0.000107, 0.000825, 0.000301, 5.46e-05, 0.000544, 0.00239, 0.00153, 0.00165,
            0.000699, 0.000959, 0.00115, 0.00134, 0.00154, 0.00266, 0.000491, 0.000349, 0.00157, 0.000573, 0.0005,
            0.00052, 0.00111, 0.00116, 0.000146, 0.000837, 0.000341]),
    }},
]


def allocate(name, shape, dtype):
    return torch.empty(shape, dtype=dtype, device=DEVICE)


def call(function, arguments):
    names = inspect.signature(getattr(function, "forward", function)).parameters
    return function(**{name: value for name, value in arguments.items() if name in names})


def same(one, other):
    return torch.equal(one.cpu().contiguous().view(torch.uint8), other.contiguous().view(torch.uint8))


whole = live = {name: allocate(name, x.shape, x.dtype) for name, x in CALLS[0]["inputs"].items()}
for data in CALLS:
    for name, values in data["inputs"].items():
        live[name].copy_(values)
    arguments = SETTINGS | whole
    try:
        returned = call(kernel, arguments)
    except (NotImplementedError, ValueError, AssertionError) as error:
        print(f"The kernel now declines this shape: {error!r}")
        sys.exit(0)
    results = list(returned) if isinstance(returned, (tuple, list)) else [returned]

    for name, values in data["inputs"].items():
        assert same(live[name], values), f"the kernel changed {name}"
    assert results[0].dtype == torch.bfloat16 and len(results) >= 1, "the result has the wrong type"
    for name, result in zip(['out'], results):
        result, expected, budget = result.cpu().double(), data["expected"][name], data["budget"][name]
        assert result.shape == expected.shape, f"{name} has shape {result.shape}"
        wrong = ~(((result - expected).abs() <= budget) & result.isfinite() | expected.isnan())
        assert not wrong.any(), f"{name}{wrong.nonzero()[0].tolist()} is {result[wrong][0]}, expected {expected[wrong][0]}"
print("The fault is gone.")
