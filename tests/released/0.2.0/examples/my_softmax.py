import torch


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(out := x.softmax(-1))
        return out

    @staticmethod
    def backward(ctx, grad):
        out = ctx.saved_tensors[0].float()
        grad = grad.as_strided(out.shape, out.stride())  # the fault: as a kernel that takes only a pointer
        return out * (grad - (grad * out).sum(-1, keepdim=True))
