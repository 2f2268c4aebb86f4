//! Element types, and single numbers of any of them.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::{Result, ensure};

static DEFAULT_IS_DOUBLE: AtomicBool = AtomicBool::new(false);

/// The type of a tensor's elements, in order of promotion.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DType {
    /// One byte an element; any byte but 0 is true.
    #[serde(rename = "bool")]
    Bool,
    /// 64-bit signed integers, for labels and indices.
    #[serde(rename = "int64")]
    I64,
    /// Single precision, the default for floats.
    #[serde(rename = "float32")]
    F32,
    /// Double precision.
    #[serde(rename = "float64")]
    F64,
}

impl DType {
    /// What a bare float, or the quotient of two integers, becomes where nothing else decides.
    pub fn default_float() -> Self {
        if DEFAULT_IS_DOUBLE.load(Relaxed) { Self::F64 } else { Self::F32 }
    }

    /// Makes this float dtype the default of the process. A plan keeps the one it was traced with.
    pub fn make_default(self) -> Result<()> {
        ensure!(self.is_float(), Type, "the default dtype must be float32 or float64, not {self}");
        DEFAULT_IS_DOUBLE.store(self == Self::F64, Relaxed);
        Ok(())
    }

    /// Bytes an element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is `F32` or `F64`.
    pub fn is_float(self) -> bool {
        self.category() == 2
    }

    /// Bool, integer or float, as 0, 1 or 2.
    pub(crate) fn category(self) -> u8 {
        match self {
            Self::Bool => 0,
            Self::I64 => 1,
            Self::F32 | Self::F64 => 2,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::I64 => "int64",
            Self::F32 => "float32",
            Self::F64 => "float64",
        })
    }
}

/// One number, at the full precision of its category.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A float.
    Float(f64),
}

impl Scalar {
    /// The dtype that holds this number exactly.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I64,
            Self::Float(_) => DType::F64,
        }
    }

    /// The number as a float.
    pub fn to_f64(self) -> f64 {
        f64::from_scalar(self)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(x) => write!(f, "{x}"),
            Self::Int(x) => write!(f, "{x}"),
            Self::Float(x) => write!(f, "{x:?}"),
        }
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that stores one [`DType`]. `u8` stands for bool.
pub trait Element:
    sealed::Sealed + bytemuck::Pod + PartialOrd + Default + fmt::Debug + Send + Sync
{
    /// The dtype that this type stores.
    const DTYPE: DType;
    /// Converts as a cast between tensors does.
    fn from_scalar(scalar: Scalar) -> Self;
    /// Widens without loss.
    fn to_scalar(self) -> Scalar;
}

macro_rules! numeric_element {
    ($type:ty, $dtype:ident, $variant:ident) => {
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn from_scalar(scalar: Scalar) -> Self {
                match scalar {
                    Scalar::Bool(x) => u8::from(x) as Self,
                    Scalar::Int(x) => x as Self,
                    Scalar::Float(x) => x as Self,
                }
            }
            #[inline(always)]
            fn to_scalar(self) -> Scalar {
                Scalar::$variant(self.into())
            }
        }
    };
}

numeric_element!(i64, I64, Int);
numeric_element!(f32, F32, Float);
numeric_element!(f64, F64, Float);

impl sealed::Sealed for u8 {}
impl Element for u8 {
    const DTYPE: DType = DType::Bool;
    #[inline(always)]
    fn from_scalar(scalar: Scalar) -> Self {
        u8::from(match scalar {
            Scalar::Bool(x) => x,
            Scalar::Int(x) => x != 0,
            Scalar::Float(x) => x != 0.0,
        })
    }
    #[inline(always)]
    fn to_scalar(self) -> Scalar {
        Scalar::Bool(self != 0)
    }
}

/// Evaluates the body with `$T` naming the [`Element`] of a dtype.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::base::DType::Bool => {
                type $T = u8;
                $body
            }
            $crate::base::DType::I64 => {
                type $T = i64;
                $body
            }
            $crate::base::DType::F32 => {
                type $T = f32;
                $body
            }
            $crate::base::DType::F64 => {
                type $T = f64;
                $body
            }
        }
    };
}
pub(crate) use with_element;
