//! Packing a product's weight into the order in which its kernel reads it. In a plan that is an instruction
//! of its own, which its users share, and which need not run for each slab or even for each call.
#![allow(unsafe_code)]

use super::bfloat16::Form;
use super::{Address, Kernel, Request, conv, matmul};
use crate::backend::cpu::Path;
use crate::backend::cpu::subnormals::Flushing;
use crate::base::Result;
use crate::ir::{Op, Role};

/// With the weight's layout and the target, it fixes every packed byte.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    /// A matrix in panels of columns, each row-major.
    Panels,
    /// For a direct convolution.
    Strips {
        result: Role,
        groups: usize,
    },
    Winograd {
        result: Role,
        tile: [usize; 2],
    },
    /// A [`Conversion`](super::Conversion) of a matrix.
    Rounded(Form),
    /// For a convolution on a matrix unit. The stride and the dilation of each axis sort the taps into phases.
    RoundedFilters {
        result: Role,
        groups: usize,
        form: Form,
        axes: [[usize; 2]; 2],
    },
}

/// What one packing of a weight would serve.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reuse {
    None,
    /// The slabs of a pipeline.
    Slabs,
    /// Every call of a plan, until the weight is written.
    Calls,
}

pub(crate) struct Packing {
    pub format: Format,
    pub bytes: usize,
    /// From the weight to so many bytes. It needs no scratch.
    pub kernel: Box<dyn Kernel>,
}

impl Packing {
    /// How an op's second input is best packed beforehand, if it is. The op's kernel is then to be chosen
    /// with [`Request::packed`].
    pub fn of(op: &Op, request: &Request, reuse: Reuse) -> Option<Self> {
        let is_empty =
            || request.inputs.iter().chain(&request.outputs).any(|it| it.layout.numel() == 0);
        match op {
            _ if request.target.path() != Path::Tuned => None,
            Op::Conv(op) if !is_empty() => conv::packing(op, request, reuse),
            Op::Matmul(op) if !is_empty() => matmul::packing(*op, request, reuse),
            _ => None,
        }
    }

    pub(super) fn new(format: Format, bytes: usize, kernel: impl Kernel + 'static) -> Self {
        Self {
            format,
            bytes: bytes.next_multiple_of(64),
            kernel: Box::new(Flushing(Box::new(kernel))),
        }
    }

    /// A kernel that packs into its scratch, and then runs the one that `select` gives.
    pub(super) fn before(
        self,
        request: &mut Request,
        select: impl FnOnce(&mut Request) -> Result<Box<dyn Kernel>>,
    ) -> Result<Box<dyn Kernel>> {
        request.packed = Some(self.format);
        Ok(self.ahead_of(select(request)?, 1))
    }

    /// A kernel that packs one input into its scratch, and gives that to `product` in the input's place.
    pub(super) fn ahead_of(self, product: Box<dyn Kernel>, input: usize) -> Box<dyn Kernel> {
        Box::new(SelfPacking { packing: self, input, product })
    }
}

struct SelfPacking {
    packing: Packing,
    input: usize,
    product: Box<dyn Kernel>,
}

impl Kernel for SelfPacking {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (mut own, last) = ([Address::NULL; 7], operands.len() - 1);
        own[..last].copy_from_slice(&operands[..last]);
        (own[self.input], own[last]) =
            (operands[last], Address(operands[last].at(self.packing.bytes)));
        // SAFETY: the caller's contract, and the scratch has room for both.
        unsafe {
            self.packing.kernel.run(&[operands[self.input], own[self.input], Address::NULL])?;
            self.product.run(&own[..=last])
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.packing.bytes + self.product.scratch_bytes()
    }

    fn table_bytes(&self) -> usize {
        self.product.table_bytes()
    }

    fn method(&self) -> String {
        self.product.method()
    }
}
