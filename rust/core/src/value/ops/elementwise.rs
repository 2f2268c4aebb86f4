//! The methods and gradient rules of the elementwise ops, with PyTorch's broadcasting and type
//! promotion.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::narrowed;
use crate::backend::FUSED_FROM;
use crate::base::{DType, Result, Scalar, ensure};
use crate::ir::{Domain, Map, Op};
use crate::memory::Array;
use crate::value::autodiff::Backward;
use crate::value::{Data, Differentiable, Gradients, Saves, Value, fuse, fused_rule};

impl Map {
    /// Promotes, broadcasts and applies. `Gate(g, y)` is `g` where `y > 0` or is NaN, and else 0.
    pub fn of(self, inputs: &[&Value]) -> Result<Value> {
        let (name, arity, domain) = self.row();
        ensure!(inputs.len() == arity, Type, "{name} takes {arity} tensors, not {}", inputs.len());
        let operands = self.operands(inputs);
        let mut dtype = narrowed(promote(operands), inputs.iter().copied());
        if domain == Domain::Floats && !dtype.is_float() {
            dtype = DType::default_float();
        }
        if matches!(self, Self::FloorDiv | Self::Remainder)
            && dtype == DType::I64
            && inputs[1].known().is_none_or(|divisor| divisor.to_f64() == 0.0)
        {
            let nonzero = inputs[1].cast(DType::Bool)?;
            nonzero.require("an integer is divided by zero; mask those elements first")?;
        }
        if operands.iter().all(|operand| operand.dtype() == dtype && !operand.weak) {
            return Op::Map(self).value(inputs);
        }
        let converted = operands.iter().map(|operand| operand.cast(dtype));
        let converted = converted.collect::<Result<SmallVec<[Value; 2]>>>()?;
        let condition = inputs[..arity - operands.len()].iter().copied();
        Op::Map(self).value(&condition.chain(&converted).collect::<SmallVec<[&Value; 3]>>())
    }
}

/// PyTorch's rule: tensors with axes decide, then 0-d tensors, then bare numbers, and a later
/// class counts only if it is of a higher category.
pub(crate) fn promote(operands: &[&Value]) -> DType {
    let class = |value: &Value| if value.weak { 2 } else { usize::from(value.rank() == 0) };
    let mut widest = [None; 3];
    for operand in operands {
        let slot = &mut widest[class(operand)];
        *slot = (*slot).max(Some(operand.dtype()));
    }
    widest[2] = widest[2].min(Some(DType::default_float()));
    let higher = |a: DType, b: DType| if b.category() > a.category() { b } else { a };
    widest.into_iter().flatten().reduce(higher).unwrap_or(DType::F32)
}

impl Differentiable for Map {
    fn saves(&self, needed: &[bool]) -> Saves {
        match self {
            Self::Neg
            | Self::Sign
            | Self::Floor
            | Self::Ceil
            | Self::Trunc
            | Self::Round
            | Self::FloorDiv
            | Self::Add
            | Self::Sub
            | Self::Cast(_) => Saves::NOTHING,
            Self::Relu
            | Self::Exp
            | Self::Exp2
            | Self::Expm1
            | Self::Sqrt
            | Self::Tanh
            | Self::Sigmoid => Saves::OUTPUTS,
            Self::Mul => Saves::other_factor(needed),
            Self::Div => Saves { inputs: 0b10 | u8::from(needed[1]), outputs: 0 },
            Self::Pow => Saves { inputs: 0b11, outputs: needed[1].into() },
            Self::Gate => Saves { inputs: 0b10, outputs: 0 },
            Self::Where => Saves { inputs: 0b1, outputs: 0 },
            _ => Saves::INPUTS,
        }
    }

    fn guards_saves(&self) -> bool {
        !matches!(
            self,
            Self::Exp2 | Self::Log2 | Self::Log10 | Self::Atan2 | Self::Pow | Self::NanToNum
        )
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let is_one_pass = match self {
            Self::Mul => !cx.has_same_inputs(),
            Self::Add | Self::Sub | Self::Neg | Self::Cast(_) | Self::Where => true,
            Self::Relu | Self::Gate | Self::Exp | Self::Log => true,
            _ => false,
        };
        if is_one_pass { self.rule(cx) } else { fused_rule(cx.grad(), || self.rule(cx)) }
    }
}

impl Map {
    fn rule(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let g = cx.grad();
        let (x, y) = (|| cx.input(0), || cx.output(0));
        let (zero, one) = (|| g.constant(0.0), || g.constant(1.0));
        if *self == Self::Gate {
            return Ok(smallvec![Some(Self::Gate.of(&[g, &cx.input(1)?])?), None]);
        }
        if *self == Self::Mul && cx.has_same_inputs() {
            return Ok(smallvec![Some(g.mul(&x()?)?.scale(2.0)?), None]);
        }
        cx.each(|input| match (self, input) {
            (Self::Add | Self::Cast(_), _) | (Self::Sub | Self::Remainder, 0) => Ok(g.clone()),
            (Self::Remainder, _) => g.mul(&Self::FloorDiv.of(&[&x()?, &cx.input(1)?])?)?.neg(),
            (Self::Neg | Self::Sub, _) => g.neg(),
            (Self::Abs, _) => g.mul(&Self::Sign.of(&[&x()?])?),
            (Self::Relu, _) => Self::Gate.of(&[g, &y()?]),
            (Self::Exp, _) => g.mul(&y()?),
            (Self::Exp2, _) => g.mul(&y()?)?.scale(std::f64::consts::LN_2),
            (Self::Expm1, _) => g.mul(&y()?.add(&one()?)?),
            (Self::Log, _) => g.div(&x()?),
            (Self::Log2, _) => g.div(&x()?.scale(std::f64::consts::LN_2)?),
            (Self::Log10, _) => g.div(&x()?.scale(std::f64::consts::LN_10)?),
            (Self::NanToNum, _) => Self::Eq.of(&[&x()?.sub(&x()?)?, &zero()?])?.select(g, &zero()?),
            (Self::Log1p, _) => g.div(&x()?.add(&one()?)?),
            (Self::Sqrt, _) => g.div(&y()?.scale(2.0)?),
            (Self::Sin, _) => g.mul(&Self::Cos.of(&[&x()?])?),
            (Self::Cos, _) => g.mul(&Self::Sin.of(&[&x()?])?)?.neg(),
            (Self::Tanh, _) => g.mul(&one()?.sub(&y()?.square()?)?),
            (Self::Sigmoid, _) => g.mul(&one()?.sub(&y()?)?.mul(&y()?)?),
            (Self::Erf, _) => {
                let bell = x()?.square()?.neg()?.exp()?;
                g.mul(&bell.scale(std::f64::consts::FRAC_2_SQRT_PI)?)
            }
            (Self::Mul, _) => g.mul(&cx.input(1 - input)?),
            (Self::Div, 0) => g.div(&cx.input(1)?),
            (Self::Div, _) => g.mul(&x()?.div(&cx.input(1)?)?.div(&cx.input(1)?)?)?.neg(),
            (Self::Pow, 0) => g.mul(&slope_by_base(&x()?, &cx.input(1)?)?),
            (Self::Pow, _) => g.mul(&slope_by_exponent(&x()?, &cx.input(1)?, &y()?)?),
            (Self::Maximum | Self::Minimum, _) => {
                let (own, other) = (cx.input(input)?, cx.input(1 - input)?);
                let lost = if *self == Self::Maximum { [&own, &other] } else { [&other, &own] };
                let shared = Self::Eq.of(&lost)?.select(&g.scale(0.5)?, g)?;
                Self::Lt.of(&lost)?.select(&zero()?, &shared)
            }
            (Self::ClampMin | Self::ClampMax, _) => {
                // The input takes the whole gradient of a tie.
                let (x, bound) = (x()?, cx.input(1)?);
                let [low, high] = if *self == Self::ClampMin { [&bound, &x] } else { [&x, &bound] };
                match input {
                    0 => Self::Le.of(&[low, high])?.select(g, &zero()?),
                    _ => Self::Lt.of(&[high, low])?.select(g, &zero()?),
                }
            }
            (Self::Atan2, _) => g.mul(&angle_slope(&x()?, &cx.input(1)?, input)?),
            (Self::Where, 1) => x()?.select(g, &zero()?),
            (Self::Where, _) => x()?.select(&zero()?, g),
            // Steps, and ops that never give a float.
            _ => Value::zeros(cx.input_type(input)),
        })
    }
}

/// A derivative of `base ** exponent`. Both have PyTorch's zeros where they are undefined.
fn slope_by_base(base: &Value, exponent: &Value) -> Result<Value> {
    let zero = base.constant(0.0)?;
    if let Some(power) = exponent.known() {
        let power = power.to_f64();
        let lowered = || base.pow(&base.constant(power - 1.0)?)?.scale(power);
        return if power == 0.0 { Ok(zero) } else { lowered() };
    }
    let slope = exponent.mul(&base.pow(&exponent.sub(&base.constant(1.0)?)?)?)?;
    Map::Eq.of(&[exponent, &zero])?.select(&zero, &slope)
}

fn slope_by_exponent(base: &Value, exponent: &Value, power: &Value) -> Result<Value> {
    let zero = base.constant(0.0)?;
    let flat = Map::And.of(&[&Map::Eq.of(&[base, &zero])?, &Map::Le.of(&[&zero, exponent])?])?;
    flat.select(&zero, &power.mul(&Map::Log.of(&[base])?)?)
}

/// The derivative of `atan2(y, x)` by one input. It is zero at the origin, and infinitely far off.
fn angle_slope(y: &Value, x: &Value, input: usize) -> Result<Value> {
    let (zero, one, infinity) = (y.constant(0.0)?, y.constant(1.0)?, y.constant(f64::INFINITY)?);
    // The point is scaled, so that its squares neither overflow nor vanish.
    let size = Map::Maximum.of(&[&Map::Abs.of(&[&y.detach()])?, &Map::Abs.of(&[&x.detach()])?])?;
    let is_flat =
        Map::Or.of(&[&Map::Eq.of(&[&size, &zero])?, &Map::Eq.of(&[&size, &infinity])?])?;
    let size = is_flat.select(&one, &size)?;
    let (y, x) = (is_flat.select(&zero, y)?.div(&size)?, is_flat.select(&zero, x)?.div(&size)?);
    let square = is_flat.select(&one, &y.square()?.add(&x.square()?)?)?;
    if input == 0 { x } else { y.neg()? }.div(&square)?.div(&size)
}

macro_rules! methods {
    ($($method:ident($($other:ident),*) $variant:ident $doc:literal,)+) => {
        #[allow(clippy::should_implement_trait, reason = "these can fail, and operators cannot")]
        impl Value {
            $(#[doc = $doc]
            pub fn $method(&self $(, $other: &Self)*) -> Result<Self> {
                Map::$variant.of(&[self $(, $other)*])
            })+
        }
    };
}

methods! {
    neg() Neg "The negation.",
    exp() Exp "The exponential.",
    relu() Relu "Zero where negative. NaN stays NaN.",
    add(other) Add "The sum.",
    sub(other) Sub "The difference.",
    mul(other) Mul "The product.",
    div(other) Div "The true quotient.",
    select(yes, no) Where "`yes` where this bool value is true, and `no` elsewhere.",
}

impl Value {
    /// A 0-d constant of this value's dtype.
    pub(crate) fn constant(&self, number: f64) -> Result<Self> {
        Ok(Array::scalar(Scalar::Float(number), self.dtype())?.into())
    }

    /// The number that a 0-d constant holds.
    fn known(&self) -> Option<Scalar> {
        let Data::Concrete(array) = &self.data else { return None };
        array.uniform().filter(|_| self.rank() == 0 && !self.requires_grad())
    }

    /// Multiplies a float value by a constant.
    pub(crate) fn scale(&self, factor: f64) -> Result<Self> {
        self.mul(&self.constant(factor)?)
    }

    /// Each element times itself.
    pub fn square(&self) -> Result<Self> {
        self.mul(self)
    }

    /// Converts to another dtype.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if self.dtype() == dtype {
            return Ok(Self { weak: false, ..self.clone() });
        }
        match self.known() {
            Some(number) => {
                Ok(Self { device: self.device, ..Array::scalar(number, dtype)?.into() })
            }
            None => Op::Map(Map::Cast(dtype)).value(&[self]),
        }
    }

    /// Raises to a power. Small constant powers become products, as in PyTorch.
    pub fn pow(&self, exponent: &Self) -> Result<Self> {
        let Some(power) = exponent.known().map(Scalar::to_f64) else {
            return Map::Pow.of(&[self, exponent]);
        };
        let base = self.cast(narrowed(promote(&[self, exponent]), [self].into_iter()))?;
        let is_float = base.dtype().is_float();
        ensure!(
            is_float || power >= 0.0,
            Value,
            "pow: an integer tensor cannot take the negative power {power}; use float() first"
        );
        match power {
            1.0 if is_float => base.scale(1.0),
            2.0 if is_float => base.square(),
            3.0 if is_float => base.in_two_passes(|base| base.square()?.mul(base)),
            4.0 if is_float => base.in_two_passes(|base| base.square()?.square()),
            0.5 => Map::Sqrt.of(&[&base]),
            -0.5 => base.in_two_passes(|base| base.constant(1.0)?.div(&Map::Sqrt.of(&[base])?)),
            -1.0 => base.constant(1.0)?.div(&base),
            -2.0 => base.in_two_passes(|base| base.constant(1.0)?.div(&base.square()?)),
            _ => Map::Pow.of(&[&base, exponent]),
        }
    }

    /// `function(self)`, fused if that pays.
    fn in_two_passes(&self, function: fn(&Self) -> Result<Self>) -> Result<Self> {
        if self.numel() < FUSED_FROM {
            return function(self);
        }
        let function = move |inputs: &[Self]| Ok(vec![function(&inputs[0])?]);
        Ok(fuse(Arc::new(function), std::slice::from_ref(self))?.remove(0))
    }
}
