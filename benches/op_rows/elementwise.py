"""Functions of each element, in place too, and conversions and new tensors."""

from .row import each, rows

_ANY_INPUT = """abs ceil cos erf exp expm1 floor nan_to_num neg relu round sigmoid sign sin square
    tanh trunc"""
_POSITIVE_INPUT = "log log1p reciprocal rsqrt sqrt"
_OPERATORS = "+ - * / % **"

ROWS = [
    *each("x.{}()", _ANY_INPUT + " atan cosh exp2 frac isfinite isinf isnan logical_not sinh"),
    *each("p.{}()", _POSITIVE_INPUT + " acos asin atanh log2 log10 logit tan"),
    *each("x_.{}_()", _ANY_INPUT),
    *each("p_.{}_()", _POSITIVE_INPUT),
    *each("x64.{}()", "atan erf exp sigmoid sin tanh trunc"),
    *each("p64.{}()", "asin log log2 sqrt"),
    *each("i.{}()", "abs bitwise_not neg sign square"),
    *each("x.{}(y)", "atan2 eq ge gt isclose le logaddexp lt maximum minimum ne"),
    *each("x.{}(y)", "logical_and logical_or logical_xor"),
    *each("x.{}(p)", "fmod xlogy"),
    *each("p {} q", _OPERATORS),
    *each("p {} 0.3", _OPERATORS),
    *each("p_ {}= q", _OPERATORS),
    *each("x64 {} p64", "+ * / %"),
    *each("i {} j", "+ * / // % & | ^ <"),
    *each("i {} 7", "// % **"),
    *each("i_ {}= j", "+ // & | ^"),
    *each("mask {} other_mask", "& | ^"),
    *each("mask_.{}_(other_mask)", "logical_and logical_or"),
    *rows("""
        x + row
        x * column
        row * column
        x + y.T
        x.T * y.T
        x[:, ::2] + y[:, 1::2]
        tall * tall[0]
        tall * tall[:, :1]
        pairs - pairs[0]
        images * channels[:, None, None]
        x + x64
        x * mask
        x * i
        1 - x
        2 ** x
        x ** 3
        x ** 5
        p64 ** y64
        ~mask
        x > 0
        x.T.exp()
        (x * 1e5).sin()
        x.round(decimals=2)
        p.logit(0.1)
        x.add(y, alpha=2)
        x_.add_(y, alpha=2)
        x_.add_(row)
        x_.T.mul_(y)
        x_[:, ::2].mul_(2)
        x.div(p, rounding_mode="trunc")
        i.div(j, rounding_mode="trunc")
        i.fmod(j)
        x.addcmul(y, z, value=0.5)
        x.addcdiv(y, p, value=0.5)
        x_.addcmul_(y, z, value=0.5)
        x_.addcdiv_(y, p, value=0.5)
        x.lerp(y, 0.3)
        x.lerp(y, p)
        x_.lerp_(y, 0.3)
        x.clamp(-1, 1)
        x.clamp(-p, q)
        x.clamp_min(0)
        x.clamp_max(0)
        i.clamp(-9, 9)
        x_.clamp_(-1, 1)
        x_.clamp_min_(0)
        x_.clamp_max_(0)
        mask_.logical_not_()
        lib.where(mask, x, y)
        lib.where(row_mask, x, 0)
        x.where(mask, y)
        x.masked_fill(mask, 1.0)
        x_.masked_fill_(mask, 1.0)
        x.allclose(x)
        x.equal(x)
        x.equal(y)
        9.5 in x
        x.double()
        x64.float()
        i.float()
        mask.float()
        x.long()
        mask.byte().long()
        x.bool()
        x.to(lib.float64)
        x.type(lib.float64)
        x.type_as(x64)
        x.clone()
        x.T.contiguous()
        images.permute(0, 2, 3, 1).contiguous()
        photos.permute(0, 2, 3, 1).contiguous()
        mask.T.contiguous()
        x_.copy_(y)
        x_.copy_(y.T)
        x_.fill_(2)
        x_.zero_()
        x_.fill_diagonal_(2)
    """),
    *rows(
        """
        x // p
        x.div(p, rounding_mode="floor")
        x.numpy().copy()
        points.tolist()
        lib.tensor(x.numpy())
        lib.as_tensor(x, dtype=lib.float64)
        lib.from_numpy(x.numpy()) + 1
        lib.from_dlpack(x)
        lib.FloatTensor(points.tolist())
        lib.DoubleTensor(points.tolist())
        lib.LongTensor(whole.tolist())
        lib.HalfTensor((points > 0).tolist()).float()
        lib.IntTensor(whole.tolist()).long()
        lib.ShortTensor((points > 0).tolist()).long()
        lib.CharTensor((points > 0).tolist()).long()
        lib.ByteTensor((points > 0).tolist()).long()
        lib.BoolTensor((points > 0).tolist())
        x.new_tensor(points.tolist())
        lib.zeros(n, n)
        lib.ones(n, n)
        lib.full((n, n), 2.0)
        lib.zeros_like(x)
        lib.ones_like(x)
        lib.full_like(x, 2)
        x.new_zeros(n, n)
        x.new_ones(n, n)
        x.new_full((n, n), 2)
        lib.eye(n)
        lib.arange(n * n)
        lib.arange(0, n * n / 2, 0.5)
        lib.linspace(0, 1, n * n)
        lib.logspace(0, 1, n * n)
        """,
        backward=False,
    ),
    *rows(
        """
        lib.rand(n, n)
        lib.rand(n, n, dtype=lib.float64)
        lib.randn(n, n)
        lib.randint(10, (n, n))
        lib.randperm(n * n // 4)
        lib.rand_like(x)
        lib.randn_like(x)
        lib.randint_like(i, 10)
        lib.normal(x, p)
        p.bernoulli()
        lib.poisson(p * 20)
        p.multinomial(1)
        p.multinomial(64)
        p.multinomial(64, True)
        x_.uniform_(-1, 1)
        x_.normal_(1, 2)
        x_.bernoulli_(0.3)
        x_.exponential_()
        i_.random_(10)
        """,
        backward=False,
        random=True,
    ),
]
