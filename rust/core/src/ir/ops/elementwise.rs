//! Ops that work on each element alone, and broadcast their inputs.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::Preference;
use crate::base::{DType, Layout, Result, Tuple, Type, bail, broadcast_shapes, ensure};
use crate::ir::{Description, Dimension, Types, axes};

/// The dtypes that an op computes in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Domain {
    Any,
    /// Integers and floats.
    Numbers,
    /// Floats; other inputs are converted.
    Floats,
    /// Bools and integers.
    Bits,
    /// Any dtype in, bool out.
    Compared,
}

macro_rules! define_maps {
    ($($(#[$doc:meta])* $variant:ident $name:literal $arity:literal $domain:ident,)+) => {
        /// An elementwise primitive.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Map {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $variant,)+
            /// Conversion to a dtype.
            Cast(DType),
        }

        impl Map {
            /// The op with this name, which is PyTorch's where it has one.
            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)+
                    _ => None,
                }
            }

            pub(crate) fn row(self) -> (&'static str, usize, Domain) {
                match self {
                    $(Self::$variant => ($name, $arity, Domain::$domain),)+
                    Self::Cast(_) => ("cast", 1, Domain::Any),
                }
            }
        }
    };
}

define_maps! {
    Neg "neg" 1 Numbers,
    Abs "abs" 1 Numbers,
    Sign "sign" 1 Numbers,
    Floor "floor" 1 Numbers,
    Ceil "ceil" 1 Numbers,
    Trunc "trunc" 1 Numbers,
    Round "round" 1 Numbers,
    Relu "relu" 1 Numbers,
    Exp "exp" 1 Floats,
    Exp2 "exp2" 1 Floats,
    Expm1 "expm1" 1 Floats,
    Log "log" 1 Floats,
    Log2 "log2" 1 Floats,
    Log10 "log10" 1 Floats,
    Log1p "log1p" 1 Floats,
    NanToNum "nan_to_num" 1 Floats,
    Sqrt "sqrt" 1 Floats,
    Sin "sin" 1 Floats,
    Cos "cos" 1 Floats,
    Tanh "tanh" 1 Floats,
    Sigmoid "sigmoid" 1 Floats,
    Erf "erf" 1 Floats,
    Not "bitwise_not" 1 Bits,
    Add "add" 2 Any,
    Sub "sub" 2 Numbers,
    Mul "mul" 2 Any,
    Div "div" 2 Floats,
    Pow "pow" 2 Numbers,
    FloorDiv "floor_divide" 2 Numbers,
    Remainder "remainder" 2 Numbers,
    Maximum "maximum" 2 Any,
    Minimum "minimum" 2 Any,
    ClampMin "clamp_min" 2 Any,
    ClampMax "clamp_max" 2 Any,
    Atan2 "atan2" 2 Floats,
    /// The backward pass of a ReLU, from the gradient and the ReLU's output.
    Gate "gate" 2 Floats,
    And "bitwise_and" 2 Bits,
    Or "bitwise_or" 2 Bits,
    Xor "bitwise_xor" 2 Bits,
    Eq "eq" 2 Compared,
    Ne "ne" 2 Compared,
    Lt "lt" 2 Compared,
    Le "le" 2 Compared,
    Where "where" 3 Any,
}

impl Map {
    /// The inputs that share the dtype in which the op computes: all but the condition of `where`.
    pub(crate) fn operands<T>(self, inputs: &[T]) -> &[T] {
        if self == Self::Where { &inputs[1..] } else { inputs }
    }

    pub(crate) fn output_dtype(self, operand: DType) -> DType {
        match self {
            Self::Cast(dtype) => dtype,
            _ if self.row().2 == Domain::Compared => DType::Bool,
            _ => operand,
        }
    }
}

impl Description for Map {
    fn name(&self) -> &'static str {
        self.row().0
    }

    fn flops(&self, _inputs: &[Type], outputs: &[Type]) -> usize {
        outputs[0].numel()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let (name, _, domain) = self.row();
        let dtype = self.operands(inputs)[0].dtype;
        let allowed = match domain {
            Domain::Any | Domain::Compared => true,
            Domain::Numbers => dtype != DType::Bool,
            Domain::Floats => dtype.is_float(),
            Domain::Bits => !dtype.is_float(),
        };
        ensure!(
            allowed && self.operands(inputs).iter().all(|input| input.dtype == dtype),
            Type,
            "{name} does not take {dtype} tensors; convert with to(dtype)"
        );
        ensure!(
            *self != Self::Where || inputs[0].dtype == DType::Bool,
            Type,
            "where: the condition must be bool, not {}; compare it, or use bool()",
            inputs[0].dtype
        );
        let mut shape = inputs[0].shape.clone();
        for input in &inputs[1..] {
            let Some(joint) = broadcast_shapes(&shape, &input.shape) else {
                bail!(
                    Value,
                    "{name}: shapes {} and {} do not broadcast; from the last dimension back, \
                     sizes must be equal or 1",
                    Tuple(&shape),
                    Tuple(&input.shape)
                );
            };
            shape = joint;
        }
        Ok(smallvec![Type::new(self.output_dtype(dtype), &shape)?])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::elementwise(inputs, outputs)
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::LikeResult
    }
}
