KERNELS = """
def online(x):
    halves = x.float().tensor_split(2, -1)
    total = halves[0].logsumexp(-1, keepdim=True).logaddexp(halves[1].logsumexp(-1, keepdim=True))
    return (x.float() - total).exp().to(x.dtype)

def no_maximum(x):
    weights = x.float().exp()
    return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)
"""


def test_softmax_tells_a_right_kernel_from_one_that_overflows(cli, write):
    write("k.py", KERNELS)
    records = cli("-m", "+case=softmax", "kernel=default,k.py:online,k.py:no_maximum", "task=accuracy").latest
    assert [record["status"] for record in records] == ["pass", "pass", "fail"]
    assert "large_values" in records[2]["accuracy"]["failed_checks"]
