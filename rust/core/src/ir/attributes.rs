//! The kinds of attribute that several ops have.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A list inside an op, cheap to clone.
pub(crate) type Shared<T> = Arc<[T]>;

/// A float that compares and hashes by its bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub(crate) struct Float(u64);

impl From<f64> for Float {
    fn from(number: f64) -> Self {
        Self(number.to_bits())
    }
}

impl From<Float> for f64 {
    fn from(Float(bits): Float) -> Self {
        Self::from_bits(bits)
    }
}

/// Writes a bit set of axes as their list.
pub(super) mod axis_list {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(axes: &u32, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq((0..u32::BITS).filter(|axis| axes >> axis & 1 == 1))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
        let add = |axes: u32, axis: u32| Some(axes | 1u32.checked_shl(axis)?);
        let axes = Vec::<u32>::deserialize(from)?.into_iter().try_fold(0, add);
        axes.ok_or_else(|| D::Error::custom("an axis is out of range"))
    }
}
