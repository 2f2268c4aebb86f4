//! Converting a product's factors beforehand. A kernel only asks for that, so that a plan can convert a value
//! once for all its users, and where it is made.

use std::ops::Range;

use super::{BLOCK, Form, LANES, Packed, Unit};
use crate::backend::cpu::kernels::copy::Stack;
use crate::backend::cpu::kernels::packing::{Format, Packing};
use crate::backend::cpu::simd::prefetch;
use crate::backend::cpu::tasks::{Cuts, passing_over};
use crate::backend::cpu::{Address, Kernel, Request, Target};
use crate::base::{Layout, Precision, Result};

/// The numbers of a piece, which stays in the L1 cache while each form of it is written.
const PIECE: usize = 4096;

/// A stack of matrices, and the form that a kernel wants of them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Conversion {
    /// `[.., lines, depth]`, from the start of the operand.
    pub source: Layout,
    pub form: Form,
}

fn transposed(layout: &Layout) -> Layout {
    let rank = layout.rank();
    layout.permute(&(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
}

impl Conversion {
    /// A matrix that the stack repeats is converted once.
    pub(in crate::backend::cpu::kernels) fn new(mut source: Layout, form: Form) -> Self {
        for axis in (0..source.rank() - 2).filter(|&axis| source.strides[axis] == 0) {
            source.shape[axis] = 1;
        }
        Self { source, form }
    }

    /// The shapes of the stack and of one matrix.
    fn shapes(&self) -> (&[usize], [usize; 2]) {
        let (stack, matrix) = self.source.shape.split_last_chunk().expect("it has matrices");
        (stack, *matrix)
    }

    pub fn bytes(&self) -> usize {
        let (stack, matrix) = self.shapes();
        stack.iter().product::<usize>().saturating_mul(self.form.bytes(matrix))
    }

    /// One matrix of the stack, as converted into `memory`.
    #[inline]
    pub(in crate::backend::cpu::kernels) fn matrix(&self, memory: Address, index: usize) -> Packed {
        let shape = self.shapes().1;
        self.form.at(memory, index * self.form.bytes(shape), shape)
    }

    /// Which matrix stands at each place of a larger stack that this one broadcasts to.
    pub(in crate::backend::cpu::kernels) fn places(&self, stack: &[usize]) -> Layout {
        Layout::row_major(self.shapes().0).expand(stack)
    }

    fn is_across(&self) -> bool {
        let rank = self.source.rank();
        self.source.strides[rank - 2] < self.source.strides[rank - 1]
    }

    /// The source with its rows along memory. Conversions that agree in it can share one pass.
    pub fn as_stored(&self) -> Layout {
        if self.is_across() { transposed(&self.source) } else { self.source.clone() }
    }

    pub fn into_packing(self, target: Target) -> Packing {
        Packing::new(Format::Rounded(self.form), self.bytes(), Converter::new(vec![self], target))
    }
}

/// Writes each form of one value to an output of its own.
#[derive(Clone)]
pub(crate) struct Converter {
    unit: Unit,
    conversions: Vec<Conversion>,
    source: Stack,
    rows: Cuts,
    columns: Cuts,
    /// Over the pieces of all matrices.
    tasks: Cuts,
}

impl Converter {
    /// A matrix can be converted in parts that start at multiples of this.
    pub const ROWS: usize = BLOCK;

    /// All conversions must have one [`Conversion::as_stored`].
    pub fn new(conversions: Vec<Conversion>, target: Target) -> Self {
        let precision = if conversions.iter().any(|it| it.form.is_split) {
            Precision::High
        } else {
            Precision::Medium
        };
        let unit = Unit::of(target, precision).expect("only a unit's kernel asks for a conversion");
        let stored = conversions[0].as_stored();
        let (&[rows, columns], source) = (
            stored.shape.last_chunk().expect("it has matrices"),
            Stack::new(&stored, stored.rank() - 2),
        );
        let cycles = unit.packing_cycles([rows, columns])
            * (source.outer.numel() * conversions.len()) as f64;
        let width = columns.next_multiple_of(BLOCK).min(PIECE / BLOCK);
        let (rows, columns) =
            (Cuts::at_most(rows, BLOCK, PIECE / width), Cuts::at_most(columns, BLOCK, width));
        let bytes = stored.numel() * size_of::<f32>();
        let pieces = source.outer.numel() * rows.count * columns.count;
        let tasks = target.cuts(pieces, 1, passing_over(bytes).max(cycles as usize));
        Self { unit, conversions, source, rows, columns, tasks }
    }

    /// Whether its source is just these matrices of `[rows, columns]`.
    pub(in crate::backend::cpu::kernels) fn reads(&self, stack: &Stack, shape: [usize; 2]) -> bool {
        (&self.source.outer, self.source.strides) == (&stack.outer, stack.strides)
            && [self.rows.extent(), self.columns.extent()] == shape
    }

    /// The kernel that does the conversions that `product` has asked for, in its scratch, and then runs it.
    pub fn before(mut product: Box<dyn Kernel>, request: &mut Request) -> Box<dyn Kernel> {
        for (input, conversion) in std::mem::take(&mut request.conversions).into_iter().enumerate()
        {
            if let Some(conversion) = conversion {
                product = conversion.into_packing(request.target).ahead_of(product, input);
            }
        }
        product
    }

    /// The outputs that it writes.
    pub fn forms(&self) -> usize {
        self.conversions.len()
    }

    /// If its source is one dense matrix of `len` numbers: the rows that are best converted together, and the columns.
    pub fn band(&self, len: usize) -> Option<[usize; 2]> {
        let columns = self.columns.extent();
        let is_dense = self.source.outer.numel() == 1 && self.source.strides == [columns, 1];
        let height = (PIECE / columns / BLOCK).max(1) * BLOCK;
        (is_dense && self.rows.extent() * columns == len).then_some([height, columns])
    }

    /// Converts some rows of a matrix that has a [`Converter::band`], as far as it has them.
    ///
    /// # Safety
    /// As for [`Converter::convert`].
    pub unsafe fn convert_rows(&self, source: Address, outputs: &[Address], rows: Range<usize>) {
        let whole = [rows.start..rows.end.min(self.rows.extent()), 0..self.columns.extent()];
        // SAFETY: the caller's contract.
        unsafe { self.convert(source, outputs, 0, whole) };
    }

    /// Converts a rectangle of one matrix as it is stored, which has just been written.
    ///
    /// # Safety
    /// The addresses must be valid for the source and the conversions. The rectangle must start at a corner of the
    /// blocks, and end at one or at the edge of the matrix, and no other task may have it.
    pub(in crate::backend::cpu::kernels) unsafe fn convert(
        &self,
        source: Address,
        outputs: &[Address],
        matrix: usize,
        [rows, columns]: [Range<usize>; 2],
    ) {
        let steps = |all: Range<usize>, len: usize| {
            all.clone().step_by(len).map(move |start| start..all.end.min(start + len))
        };
        let pieces = steps(rows, BLOCK).flat_map(|rows| {
            steps(columns.clone(), PIECE / BLOCK)
                .map(move |columns| (matrix, [rows.clone(), columns]))
        });
        // SAFETY: the caller's contract.
        unsafe { self.convert_pieces(source, outputs, pieces, false) };
    }

    /// While it converts a piece, it fetches the memory of the next one's forms, and its source if that `is_far`.
    /// A form takes a cache line here and there, which the CPU does not foresee.
    ///
    /// # Safety
    /// As for [`Converter::convert`], for each piece.
    unsafe fn convert_pieces(
        &self,
        source: Address,
        outputs: &[Address],
        pieces: impl Iterator<Item = (usize, [Range<usize>; 2])>,
        is_far: bool,
    ) {
        let mut pieces = pieces.peekable();
        while let Some((matrix, [rows, columns])) = pieces.next() {
            if let Some((matrix, [rows, columns])) = pieces.peek().filter(|_| is_far) {
                let from = self.source.matrix::<f32>(source, *matrix);
                for row in rows.clone() {
                    columns
                        .clone()
                        .step_by(LANES)
                        .for_each(|column| prefetch(from.at(row, column)));
                }
            }
            let from = self.source.matrix::<f32>(source, matrix).from(rows.start, columns.start);
            for (conversion, &output) in self.conversions.iter().zip(outputs) {
                let place = |matrix: usize, [rows, columns]: [&Range<usize>; 2]| {
                    let [lines, depth] =
                        if conversion.is_across() { [columns, rows] } else { [rows, columns] };
                    (
                        conversion.matrix(output, matrix).from(lines.start, depth.start),
                        [lines.len(), depth.len()],
                    )
                };
                if let Some((matrix, [rows, columns])) = pieces.peek() {
                    let (next, shape) = place(*matrix, [rows, columns]);
                    next.fetch(shape);
                }
                let (to, shape) = place(matrix, [&rows, &columns]);
                let from = if conversion.is_across() { from.transposed() } else { from };
                // SAFETY: the caller's contract.
                unsafe { self.unit.pack(from, to, shape) };
            }
        }
    }
}

impl Kernel for Converter {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.tasks.run(|pieces| {
            let pieces = pieces.map(|piece| {
                let (columns, band) = self.columns.split(piece);
                let (rows, matrix) = self.rows.split(band);
                (matrix, [rows, columns])
            });
            // SAFETY: the caller's contract, and the pieces are cut at whole blocks.
            unsafe { self.convert_pieces(operands[0], &operands[1..], pieces, true) };
        });
        Ok(())
    }

    fn tasks(&self) -> Option<usize> {
        Some(self.tasks.count)
    }

    fn method(&self) -> String {
        format!("rounds, {} tasks", self.tasks.count)
    }
}
