//! What a kernel is, and the request from which one is chosen.
#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::Target;
use super::kernels::{Conversion, Converter, Extents, Format};
use crate::backend::Operand;
use crate::base::{Layout, Result, Type};

/// Where an operand's first element is.
#[derive(Clone, Copy)]
pub(crate) struct Address(pub *mut u8);

// SAFETY: it is only a number. Those who read or write through it answer for that.
unsafe impl Send for Address {}
// SAFETY: as for `Send`.
unsafe impl Sync for Address {}

impl Address {
    pub const NULL: Self = Self(std::ptr::null_mut());

    /// The address of the element at `position`.
    #[inline(always)]
    pub(super) fn at<T>(self, position: usize) -> *mut T {
        self.0.cast::<T>().wrapping_add(position)
    }

    /// # Safety
    /// The elements must be readable, and not be written while the slice lives.
    #[inline(always)]
    pub(super) unsafe fn slice<'a, T>(self, start: usize, len: usize) -> &'a [T] {
        // SAFETY: the caller's contract.
        unsafe { std::slice::from_raw_parts(self.at(start), len) }
    }

    /// # Safety
    /// The elements must be writable, and be reached by nothing else while the slice lives.
    #[inline(always)]
    pub(super) unsafe fn slice_mut<'a, T>(self, start: usize, len: usize) -> &'a mut [T] {
        // SAFETY: the caller's contract.
        unsafe { std::slice::from_raw_parts_mut(self.at(start), len) }
    }
}

/// An op made ready for operands of fixed layouts.
pub(crate) trait Kernel: Send + Sync {
    /// Runs on `operands`: the inputs, then the outputs, then the scratch memory.
    ///
    /// # Safety
    /// Each address must be aligned for its dtype and valid for the layout that
    /// [`select`](super::select) left in the request. Inputs must be filled. An output or the
    /// scratch may overlap nothing else, except that an output may coincide with an input as
    /// [`Kernel::may_overwrite`] allows.
    unsafe fn run(&self, operands: &[Address]) -> Result<()>;

    fn scratch_bytes(&self) -> usize {
        0
    }

    /// The bytes of any tables that it holds, and that grow with its operands.
    fn table_bytes(&self) -> usize {
        0
    }

    /// The bytes that it passes over beside its operands, however few rows it has.
    fn overhead_bytes(&self) -> usize {
        0
    }

    /// Its tasks, if it may also run as one task of another fork-join. It must then give the same bits, and use
    /// no scratch.
    fn tasks(&self) -> Option<usize> {
        None
    }

    /// Whether an output may be the very memory of an input that has its layout and element size.
    fn may_overwrite(&self, _input: usize, _output: usize) -> bool {
        false
    }

    /// Takes over the conversions of one of its outputs, if it can. They then become its last outputs. Unless
    /// the output itself `is_read` too, it may be left undefined.
    fn adopt(&mut self, _output: usize, _converter: &Converter, _is_read: bool) -> bool {
        false
    }

    /// How it works, for a plan's listing.
    fn method(&self) -> String {
        String::new()
    }
}

/// The operands of an op. Choosing a kernel settles their layouts.
pub(crate) struct Request {
    pub target: Target,
    /// A layout that the choice changes is dense, and the caller must copy the input into it.
    pub inputs: SmallVec<[Operand; 4]>,
    /// Dense. They start row-major.
    pub outputs: SmallVec<[Operand; 1]>,
    /// The dense layout that the users of the outputs would like.
    pub preferred: Option<Layout>,
    /// The operands, counted from the first input, that are small but come from far memory: slabs of a
    /// large value.
    pub far: SmallVec<[usize; 4]>,
    /// The second input is packed so, and its layout gives only its shape.
    pub packed: Option<Format>,
    /// The choice sets these for the first two inputs. The caller must then give the conversion in the input's place.
    pub conversions: [Option<Conversion>; 2],
}

impl Request {
    pub fn new(target: Target, inputs: SmallVec<[Operand; 4]>, outputs: &[Type]) -> Self {
        let row_major =
            |ty: &Type| Operand { dtype: ty.dtype, layout: Layout::row_major(&ty.shape) };
        let outputs = outputs.iter().map(row_major).collect();
        let (preferred, far, packed, conversions) = Default::default();
        Self { target, inputs, outputs, preferred, far, packed, conversions }
    }

    pub(super) fn input(&self, index: usize) -> &Layout {
        &self.inputs[index].layout
    }

    pub(super) fn output(&self) -> &Layout {
        &self.outputs[0].layout
    }

    /// Asks for an input in a dense layout.
    pub(super) fn require(&mut self, index: usize, layout: &Layout) {
        if !self.input(index).same_strides(layout) {
            self.inputs[index].layout = layout.clone();
        }
    }

    pub(super) fn require_row_major(&mut self, index: usize) {
        self.require(index, &Layout::row_major(&self.input(index).shape));
    }

    /// Asks for the only input as dense rows along `axis`, and lays the output out alike. Returns
    /// the count and the length of the rows.
    pub(super) fn require_rows(&mut self, axis: usize) -> [usize; 2] {
        let others = self.input(0).order().into_iter().filter(|&other| other != axis);
        let layout = Layout::ordered(&self.input(0).shape, others.chain([axis]));
        let len = layout.shape[axis];
        self.require(0, &layout);
        self.outputs[0].layout = layout;
        [self.output().numel() / len, len]
    }

    /// As [`Request::require_rows`], but an input whose `axis` has at least `least` elements inside it
    /// in memory keeps its order, for a kernel whose vectors run across that axis.
    pub(super) fn require_rows_or_columns(&mut self, axis: usize, least: usize) -> Extents {
        let extents = Extents::around(self.input(0), axis);
        if extents.inner < least {
            let [outer, reduced] = self.require_rows(axis);
            return Extents { outer, reduced, inner: 1 };
        }
        self.require_dense(0);
        self.outputs[0].layout = self.input(0).compact();
        extents
    }

    /// Asks for an input to be dense, in the order that it has.
    pub(super) fn require_dense(&mut self, index: usize) {
        self.require(index, &self.input(index).compact());
    }
}

/// The kernel of an op whose outputs have no elements.
pub(super) struct Nothing;

impl Kernel for Nothing {
    unsafe fn run(&self, _operands: &[Address]) -> Result<()> {
        Ok(())
    }
}
