"""The source of arguments: plausible ones by a parameter's name or annotation, and bad ones."""

import functools
import math
import re

import numpy as np

import replaygrad as rg


def floats(*shape):
    """Between 0 and 1, which suits probabilities, scales and logarithms."""
    return rg.tensor(
        np.linspace(0.1, 0.9, math.prod(shape), dtype="f4").reshape(shape)
    ).requires_grad_()


def ints(*shape):
    return rg.tensor(np.arange(math.prod(shape)).reshape(shape) % 2)


def definite(*batch):
    """Symmetric positive-definite matrices."""
    return (rg.eye(4) + 0.1).expand(*batch, 4, 4).clone().requires_grad_()


def trained(*shape):
    """A parameter that has a gradient."""
    parameter = rg.nn.Parameter(floats(*shape))
    parameter.grad = rg.ones(shape)
    return parameter


def sgd():
    """A new optimizer, which later arguments of the call find as `sgd.latest`."""
    sgd.latest = rg.optim.SGD([trained()], 0.1, 0.9)
    return sgd.latest


def train_step():
    model = rg.nn.Linear(4, 4)
    return rg.TrainStep(model, rg.nn.MSELoss(), rg.optim.SGD(model.parameters(), 0.1))


def stepped():
    """A model that has gradients."""
    step = train_step()
    step(np.ones((4, 4)), np.ones((4, 4)))
    return step.model


NAMESPACE = {
    "__name__": __name__,
    **{"rg": rg, "nn": rg.nn, "F": rg.nn.functional, "D": rg.distributions, "np": np},
    **{"nan": math.nan, "inf": math.inf, "floats": floats, "ints": ints, "definite": definite},
    **{"trained": trained, "sgd": sgd, "stepped": stepped, "train_step": train_step},
}


sgd()


@functools.cache
def code_of(source):
    return compile(source, "<argument>", "eval")


def evaluated(source):
    return eval(code_of(source), NAMESPACE)


def words(text):
    return text.split()


SHAPES = ["4,4", "4", "4,4,4", "4,4,4,4", ""]
# "@" stands for a shape that the arguments of one call share.
TENSORS = ["floats(@)"] * 12 + words("floats(4) floats(4) floats(4,4) floats() ints(@) ints(@)>0")
INDICES = words("ints(@) ints(4)")
SIZES = words("4 4 2 1")
SEQUENCES = words("(4,4) (2,2) (4,) (1,0) 4 2 1 0")
DATASET = "rg.utils.data.TensorDataset(floats(4,4))"
NORMAL = "D.Normal(floats(4),floats(4))"

_BY_NAMES = {
    "dim dim0 dim1 dim2 dimension start_dim end_dim offset diagonal": words("0 1 -1"),
    "index indices repeats": [*INDICES, "[0,1]", "1"],
    "mask condition attn_mask": ["ints(@)>0"],
    "target": [*INDICES, "'weight'", "floats(@).detach()", "ints(4)*2-1"],
    "weight": words("floats(@) floats(4) floats(4,4) floats(4,4,4)"),
    "bias": words("floats(4) True False"),
    "running_mean running_var": ["floats(4).detach()"],
    "tensors": words("[floats(@),floats(@)] floats(@)"),
    "pairs": words("[(floats(@),floats(@))] [(floats(4,4),floats(4)),(ints(4),ints(4))]"),
    "operands": ["floats(4,4)"],
    "equation": words("'ij,jk->ik' 'ii' '...i,...i' 'ij->j'"),
    "dtype d type1 type2": words("rg.float32 rg.float64 rg.int64"),
    "type": words("rg.float32 rg.int64 'cpu'"),
    "device": ["'cpu'"],
    "device_type": words("'cpu' 'cuda'"),
    "precision": words("'highest' 'high' 'medium'"),
    "generator": ["rg.Generator()"],
    "new_state": ["rg.get_rng_state()"],
    "array ext_tensor": ["np.ones(4)"],
    "reduction": words("'sum' 'none' 'mean'"),
    "mode": words("True 'nearest' 'linear' 'bilinear' 'bicubic' 'area' 'reflect' 'circular' 'min'"),
    "padding_mode": words("'reflect' 'circular' 'replicate'"),
    "nonlinearity": words("'relu' 'tanh'"),
    "name": words("'weight' 'other' 'grad' 'data' 'requires_grad'"),
    "spec": ["''"],
    "path checkpoint": ["'saved'"],
    "obj": ["{'a':floats(4)}"],
    "params parameters": ["[trained(@)]"] * 3 + ["{'a':trained()}"],
    "param_group": ["{'params':[trained()]}"],
    "defaults": ["{}"],
    "closure": ["lambda:floats()"],
    "optimizer": ["sgd()"],
    "model module": ["nn.Linear(4,4)", "stepped()"],
    "item": ["nn.ReLU()", "trained()"],
    "items": words("[nn.ReLU()] {'a':nn.ReLU()} {'a':trained()}"),
    "modules": words("[nn.ReLU()] {'a':nn.ReLU()}"),
    "encoder_layer": ["nn.TransformerEncoderLayer(4,2,4)"],
    "decoder_layer": ["nn.TransformerDecoderLayer(4,2,4)"],
    "dim_feedforward": ["4"],
    "num_layers num_encoder_layers num_decoder_layers": words("1 2"),
    "d_model embed_dim": ["4"],
    "nhead num_heads": ["2"],
    "loss_fn": ["F.mse_loss"],
    "step": words("1 train_step()"),
    "func fn function hook lr_lambda": ["lambda*a:a[0]*1"],
    "data": [*TENSORS, *["(np.ones((4,4)),)*2"] * 4],
    "dataset data_source": [DATASET],
    "datasets": [f"[{DATASET}]"],
    "sampler batch milestones": words("[1,2] []"),
    "arrays": ["np.ones((4,4))"],
    "epochs": ["1"],
    "lengths": ["[2,2]"],
    "base_distribution component_distribution": [NORMAL],
    "mixture_distribution": ["D.Categorical(floats(4))"],
    "base_transform": ["D.ExpTransform()"],
    "transforms parts": ["[D.AffineTransform(floats(4),2.0)]", "[D.SigmoidTransform()]"],
    "base_constraint": ["D.constraints.positive"],
    "cache_size event_dim reinterpreted_batch_ndims": words("0 1"),
    "p q": [NORMAL, "0.5", "2"],
    "type_p type_q": ["type('Own',(D.Distribution,),{})"],
    "key": [*TENSORS, *["'a'", "0"] * 4],
    "schedulers": ["[rg.optim.lr_scheduler.ConstantLR(sgd.latest)]"],
    "state_dict": ["{}"],
    "example": ["floats(4,4)"],
    "values": ["[trained()]"],
    "other": [*TENSORS, "[nn.ReLU()]", "nn.Sequential()"],
    "theta": ["floats(4,2,3)"],
    "grid": ["floats(4,4,4,2)"],
    "offsets": ["[0,2]"],
    "log_probs": ["floats(4,4,4)"],
    "targets input_lengths target_lengths": ["ints(4)*0+1"],
    "betas": ["(0.5,0.9)"],
    "hx": words("floats(4,4) floats(1,4,4) (floats(4,4),)*2 (floats(1,4,4),)*2"),
}
BY_NAME = {name: pool for names, pool in _BY_NAMES.items() for name in words(names)}
_PACKED = "nn.utils.rnn.pack_sequence([floats(2,4),floats(1,4)])"
BY_ANNOTATION = {
    "Module": ["nn.ReLU()", "{'a':nn.ReLU()}"],
    "Parameter": ["trained()"],
    "Tensor": TENSORS,
    "Sequence": SEQUENCES,
    "Dims": words("0 -1 (0,1)"),
    "float": words("0.5 0.5 0.1 1.0"),
    "int": [*SIZES, "0"],
    "bool": words("True False"),
}


# For ops that take few of the usual values: a pattern of their names, parameters, and a pool.
BY_OP = [
    (r"\.set_default_tensor_type$", "t", words("rg.FloatTensor 'torch.DoubleTensor'")),
    (r"\.(affine_grid)$", "size", ["(4,4,4,4)"]),
    (r"\.as_strided$", "size stride", words("(2,2) (2,1) (1,0)")),
    (r"\.upsample_bilinear$", "input", ["floats(4,4,4,4)"]),
    (r"\.(celu_|elu_|hardtanh_|leaky_relu_|rrelu_|selu_|threshold_)$", "input", ["floats(@)*1"]),
    (r"\.(pack_padded_sequence|unpad_sequence)$", "lengths", ["[4,2,2,1]"]),
    (r"\.(pad_packed_sequence)$", "sequence", [_PACKED]),
    (r"\.(unpack_sequence)$", "packed_sequences", [_PACKED]),
    (r"\.(register_parametrization|remove_parametrizations)$", "tensor_name", ["'weight'"]),
    (r"\.(register_parametrization)$", "parametrization", ["nn.ReLU()"]),
    (
        r"\.(remove_parametrizations)$",
        "module",
        ["nn.utils.parametrizations.weight_norm(stepped())"],
    ),
    (r"\.(remove_weight_norm)$", "module", ["nn.utils.weight_norm(stepped())"]),
    (r"\.(remove_spectral_norm)$", "module", ["nn.utils.spectral_norm(stepped())"]),
    (
        r"linalg\.(?!cross|vec|matmul|vander)|cholesky|det$|inverse$|_exp$|svd$|triangular_solve",
        "A B input input2",
        ["definite()"] * 4 + ["definite(4)", "floats(@)"],
    ),
    (r"linalg\.householder", "tau", words("floats(4) floats(2) floats(4,4)")),
    (r"linalg\.qr", "mode", words("'reduced' 'complete' 'r'")),
    (r"linalg\.eig", "UPLO", words("'L' 'U'")),
    (r"linalg\.lstsq", "driver", words("'gels' 'gelsy' 'gelsd'")),
    (r"linalg\.svd", "driver", ["None"]),
    (r"linalg\.cond", "p", words("1 -2 'fro' 'nuc'")),
    (r"linalg\.", "atol rtol rcond tol", words("0.1 1e-5 floats()")),
    (r"\.MultivariateNormal", "loc value", words("floats(4) floats(4,4)")),
    (r"\.MultivariateNormal", "covariance_matrix precision_matrix", ["definite()", "definite(4)"]),
    (r"\.MultivariateNormal", "scale_tril", ["definite().tril()"]),
    (r"\.orthogonal$", "orthogonal_map", words("'matrix_exp' 'cayley' 'householder'")),
    (r"\.cross$", "input other", words("floats(3) floats(4,3)")),
    (r"gcd|lcm|shift", "input other", ["ints(@)"]),
    (r"heaviside|index_put", "values", words("floats() floats(4)")),
    (r"index_put", "indices", ["(ints(4),)"]),
    (
        r"scatter|index_reduce",
        "reduce",
        words("'sum' 'prod' 'mean' 'amax' 'amin' 'add' 'multiply'"),
    ),
    (r"quantile", "interpolation", words("'linear' 'nearest' 'midpoint'")),
    (r"searchsorted", "side", words("'left' 'right'")),
]


def plausible(parameter, target=""):
    """Values of which some suit the parameter."""
    for pattern, names, pool in BY_OP:
        if parameter.name in words(names) and re.search(pattern, str(target)):
            return pool
    if parameter.name in BY_NAME:
        return BY_NAME[parameter.name]
    found = (pool for word, pool in BY_ANNOTATION.items() if word in str(parameter.annotation))
    return next(found, TENSORS + SEQUENCES)


# A huge size is one that no machine holds, so a call has no excuse for working long on it.
BAD_NUMBERS = words("""
    0 -1 -2 -7 1 3 5 17 10**12 -10**12 10**14 2**62 -2**62 2**63-1 -2**63 2**64 10**30 10**400 0.0
    2.5 -0.5 1e300 1e-320 nan inf -inf True np.int8(-128) np.uint64(2**63) np.float32(nan)
""")
BAD_SEQUENCES = words("""
    () [] (0,) (0,0) (1,1) (-1,-1) (1,-1) (0,-9) (3,5) (1,2,3) (1,)*17 (10**10,10**10) (10**12,1)
    (1,10**12) (2**40,2**40) (2**62,)*4 (0,2**62,2**62) (-10**12,10**12) (10**30,) (2.5,1) (None,1)
    (nan,inf) ('a','b') [[1,2],[3]] [[]] [floats(2),floats(3,3)] [floats(),floats()] [ints(0)]
    [rg.zeros(0,10**12)]*2 slice(None,None,-1) slice(0,10**30,10**30) slice(0.5,None) (...,...)
    (None,)*17 ([0,1],[0,1,2]) range(3)
""")
BAD_TENSORS = words("""
    floats() floats(1) floats(3) floats(0) floats(0,4) floats(4,0) floats(0,0) floats(4,1)
    floats(3,5) floats(0,4,4) floats(4,0,4) floats(4,4,0) floats(1,1,1) floats(0,4,4,4)
    floats(4,0,4,4) floats(0,0,4,4) floats(4,4,0,4) floats(4,4,1,1) floats(2,2,2,2,2)
    floats(*[1]*16) np.ones([1]*17) rg.zeros(0,10**12) rg.zeros(10**12,0) rg.zeros(0,4,10**11)
    floats(@)*nan floats(@)*inf -floats(@) floats(@)*0 floats(@).double()*1e300
    floats(1).expand(4,4) floats(4,4).T floats(8,8)[::2,1::2] ints() ints(0) ints(4) ints(0,4)
    ints(4,0) ints(@) ints(@)>0 ints(@)+4 ints(@)-9 ints(@)*10**12 ints(4)*2**62 ints(@)+-2**63
    ints(4)>9 np.ones((4,4),'u1') np.ones(4,complex) np.ones((4,4),'>f8') np.array(['a'])
    np.array([None])
""")
BAD_OBJECTS = words("""
    None None '' 'a' 'same' b'a' 1j {} {'a':1} {'weight':None} {'bias':[1]} {1} object() ... int
    rg.bool rg.int64 rg.bfloat16
""")
# For all the tensors of a call at once, so that they still agree with each other.
BAD_SHAPES = words("""
    0 1 0,4 4,0 0,0 1,1 4,1 0,4,4 4,0,4 4,4,0 1,4,1 0,4,4,4 4,0,4,4 4,4,0,4 4,4,4,0 1,4,1,1
    2,4,2,2,4 *[1]*15 *[1]*16 *[1]*14,4,4 0,10**11 10**11,0 10**10,0,4 0,4,10**10 0,4,4,10**10
    10**10,4,0,4 0,10**10,4
""")
BAD = [BAD_NUMBERS, BAD_SEQUENCES, BAD_TENSORS, BAD_OBJECTS]


def spoiled(source, rng):
    """Mostly a bad value of the same kind, as that gets furthest."""
    if rng.random() < 0.3:
        return rng.choice(rng.choice(BAD))
    if source[0] in "([":
        return rng.choice(BAD_SEQUENCES)
    return rng.choice(BAD_TENSORS if source.startswith(("floats", "ints")) else BAD_NUMBERS)
