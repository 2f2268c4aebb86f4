//! Random draws, which have no gradient.

use crate::ir::{Draw, Random};
use crate::value::Differentiable;

impl Differentiable for Random {}
impl Differentiable for Draw {}
