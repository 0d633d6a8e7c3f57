"""farm_kernels.patch. benchmarks/patched_model.py tries it on FLA's and Hugging Face's own models."""

import copy
import io

import pytest
import torch
from torch import nn

import farm_kernels
from farm_kernels.layernorm import LayerNorm
from farm_kernels.patching import conditions, fla_layers, layernorm, mlp
from farm_kernels.swiglu import SwiGLU
from kernel_checks import DEVICE, error, randn


class Mlp(nn.Module):
    def __init__(self, activation=nn.SiLU):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = nn.Linear(8, 12), nn.Linear(8, 12, False), nn.Linear(12, 8)
        self.act_fn = activation()

    def forward(self, hidden):
        projected = self.down_proj(self.act_fn(self.gate_proj(hidden)) * self.up_proj(hidden))
        return projected


class Swapped(nn.Module):
    def __init__(self):
        super().__init__()
        for name, part in Mlp().named_children():
            self.add_module(name, part)

    def forward(self, x):
        return self.down_proj(self.act_fn(self.up_proj(x)) * self.gate_proj(x))


class Subclass(Mlp):
    pass


class Adapted(nn.Linear):
    def forward(self, x):
        return super().forward(x) + x[..., :1]


class Offset(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x) + 1


class Quantised(torch.Tensor):
    pass


@pytest.fixture
def calls(monkeypatch):
    """The names of our functions that patched layers have called."""
    torch.manual_seed(0)
    names = []
    for module, name in ((layernorm, "layer_norm"), (mlp, "swiglu")):
        own = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, own=own, name=name: names.append(name) or own(*args))
    return names


def pair():
    original = nn.Sequential(nn.LayerNorm(8), Mlp()).to(DEVICE)
    patched = copy.deepcopy(original)
    farm_kernels.patch(patched)
    return original, patched


def results(model, x):
    y = model(x)
    return y, *torch.autograd.grad(y.square().sum(), list(model.parameters()))


def test_a_model_keeps_its_function_its_state_and_its_hooks(calls):
    model, x, hooked = nn.Sequential(nn.LayerNorm(8), Mlp(), nn.LayerNorm(8, bias=False)).to(DEVICE), randn(2, 3, 8), []
    nn.init.normal_(model[2].weight)
    expected, state = results(model, x), model.state_dict(keep_vars=True)
    model[1].register_forward_hook(lambda *_: hooked.append(True))
    report = farm_kernels.patch(model)
    assert str(report) == "Changed layernorm: * (2)\nChanged swiglu: 1"
    assert max(map(error, results(model, x), expected)) < 1e-5
    assert (calls, hooked) == (["layer_norm", "swiglu", "layer_norm"], [True])
    assert [(name, id(one)) for name, one in model.state_dict(keep_vars=True).items()] == [
        (name, id(one)) for name, one in state.items()
    ]
    assert farm_kernels.patch(model).left == dict.fromkeys("012", "it is patched already")
    assert farm_kernels.patch(Mlp(), only=["layernorm"]).changed == {}


def test_copies_stay_patched_and_have_their_own_weights(calls):
    original, patched = pair()
    torch.save(patched, file := io.BytesIO())
    copies = copy.deepcopy(patched), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    nn.init.zeros_(patched[1].up_proj.weight)
    x = randn(3, 8)
    assert all(error(one(x), original(x)) < 1e-5 for one in copies)
    assert calls == ["layer_norm", "swiglu"] * 2


SPOILERS = {
    "GELU, not SiLU": lambda one: setattr(one, "act_fn", nn.GELU()),
    "Adapted, not torch's own Linear": lambda one: setattr(one, "up_proj", Adapted(8, 12, device=DEVICE)),
    "down_proj has hooks": lambda one: one.down_proj.register_forward_pre_hook(lambda _, args: args[0] * 2),
    "act_fn has hooks": lambda one: one.act_fn.register_forward_hook(lambda *args: args[-1] + 1),
    "up_proj has hooks": lambda one: setattr(one.up_proj, "forward", lambda x: x[..., :1]),
    "ParametrizedLinear": lambda one: nn.utils.parametrizations.weight_norm(one.gate_proj),
    "is a Quantised": lambda one: setattr(
        one.gate_proj, "weight", nn.Parameter(one.gate_proj.weight.detach().as_subclass(Quantised))
    ),
}


@pytest.mark.parametrize("reason", SPOILERS)
def test_an_mlp_with_other_parts_is_left_whether_it_gets_them_before_or_after(reason, calls):
    before, after = (model[1] for model in pair())
    for one in (before, after):
        torch.manual_seed(1)
        SPOILERS[reason](one)
    assert reason in farm_kernels.patch(before).left[""]
    assert torch.equal(before(x := randn(3, 8)), after(x))
    assert calls == []


def test_layers_that_only_look_alike_are_left_with_a_reason():
    replaced = nn.LayerNorm(8)
    replaced.forward = torch.neg
    model = nn.Sequential(Swapped(), Subclass(), Offset(8), nn.LayerNorm((2, 8)), replaced)
    classes, report = [type(one) for one in model], farm_kernels.patch(model)
    reasons = ["its forward is not just", "subclass of Mlp", "subclass of torch's", "more than the last", "replaced"]
    assert all(reason in given for reason, given in zip(reasons, report.left.values(), strict=True))
    assert ([type(one) for one in model], report.changed) == (classes, {})


@pytest.mark.parametrize("own_class", [nn.LayerNorm, nn.Linear, nn.SiLU, Mlp])
def test_a_forward_that_is_replaced_on_its_class_counts_before_or_after(own_class, monkeypatch):
    original, after = pair()
    forward, x = own_class.forward, randn(3, 8)
    monkeypatch.setattr(own_class, "forward", lambda self, x: 2 * forward(self, x))
    before = copy.deepcopy(original)
    assert len(farm_kernels.patch(before).left) == 1
    assert max(error(one(x), original(x)) for one in (before, after)) < 1e-5


def test_calls_that_the_kernels_do_not_take_go_to_the_layers_own_code(calls, monkeypatch):
    original, patched = pair()
    x = randn(3, 8)
    assert torch.equal(torch.vmap(patched)(x), torch.vmap(original)(x))
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, x.flip(1))
        assert torch.equal(*(torch.autograd.forward_ad.unpack_dual(one(dual))[1] for one in (original, patched)))
    assert torch.equal(patched.double()(x.double()), original.double()(x.double()))
    monkeypatch.setattr(conditions, "INTERPRETED", False)
    assert torch.equal(patched.float().cpu()(x.cpu()), original.float().cpu()(x.cpu()))
    assert farm_kernels.patch(original).waiting == ["0", "1"]
    assert calls == []


@pytest.mark.parametrize("layer", [0, 1])
def test_a_second_derivative_is_refused_and_not_left_out(layer):
    x = randn(2, 3, 8, grad=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(pair()[1][layer](x).mul_(2).sum(), x, create_graph=True)


def test_an_exported_model_keeps_its_gradients():
    (original, patched), x = pair(), randn(3, 8)
    exported = torch.export.export(patched, (x,), strict=True).module()
    assert max(map(error, results(exported, x), results(original, x))) < 1e-5


def test_an_exported_kernel_refuses_a_backward_pass():
    model, x = nn.Sequential(LayerNorm(8), SwiGLU(8, 12)).to(DEVICE), randn(3, 8)
    y = torch.export.export(model, (x,), strict=True).module()(x)
    assert error(y, model(x)) < 1e-5
    with pytest.raises(RuntimeError, match="no autograd formula"):
        y.sum().backward()


def test_a_patched_model_compiles_as_one_graph():
    original, patched = pair()
    graphs, x = [], randn(3, 8)
    compiled = torch.compile(patched, fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
    with torch.no_grad():
        assert error(compiled(x), original(x)) < 1e-5
    assert "farm_kernels.layer_norm_forward" in graphs[0]
    assert "farm_kernels.swiglu_hidden" in graphs[0]


@pytest.mark.parametrize(("model", "only", "name"), [(None, None, "model"), (nn.SiLU(), ["gla"], "only")])
def test_a_bad_argument_is_named(model, only, name):
    with pytest.raises(ValueError, match=f"^{name} "):
        farm_kernels.patch(model, only=only)


def test_a_layers_calls_reach_our_functions_unless_they_ask_for_more():
    source = """
import torch
def fused_recurrent_gla(**arguments):
    return "theirs", None
def fused_chunk_gla(**arguments):
    return "theirs"
fused_chunk_gla.__module__ = "fla.ops.gla"
class GatedLinearAttention(torch.nn.Module):
    def forward(self, x, is_deprecated=False, **more):
        if is_deprecated:
            return fused_chunk_gla(q=x, k=x, v=x, g=-x)
        return fused_recurrent_gla(q=x, k=x, v=x, gk=-x, state_v_first=True, **more)[0]
"""
    exec(source, names := {"__name__": "fla.layers.gla"})
    layer, other, x = names["GatedLinearAttention"](), names["GatedLinearAttention"](), randn(1, 1, 1, 4).abs()
    assert "does not call FLA's" in fla_layers.objection(layer)
    names["fused_recurrent_gla"].__module__ = "fla.ops.gla"
    assert farm_kernels.patch(layer).changed == {"": "linear_attention"}
    assert error(layer(x), x.square().sum() * x / 2) < 1e-6
    assert [other(x), layer(x.double()), layer(x, gv=x), layer(x, unknown=1), layer(x, True)] == ["theirs"] * 5
