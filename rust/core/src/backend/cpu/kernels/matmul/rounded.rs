//! Products on a matrix unit, from factors that come converted. How the result is cut among the tasks has no
//! bearing on any sum, and the parts of the depth follow from the shape.
#![allow(unsafe_code)]

use super::Product;
use super::parts::SPLIT_BELOW;
use crate::backend::cpu::kernels::bfloat16::{
    self, BLOCK, Conversion, Converter, Estimate, Rows, Side, Unit, exact_cycles,
};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::kernels::matrix::{CopyMatrix, copier};
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Request};
use crate::base::{Layout, Result, broadcast_shapes};

/// The most rows and columns of a piece of C, which is still in the L2 cache if it is to be converted in turn.
const PIECE: usize = 256;
/// The least depth of a part, which repays the store and the summing of its result.
const PART_DEPTH: usize = 1024;

pub(crate) fn estimate(shapes: [&[usize]; 2], unit: Unit) -> Estimate {
    let [(of_a, &[rows, depth]), (of_b, &[_, columns])] =
        shapes.map(|shape| shape.split_last_chunk().expect("the type rule has passed"));
    let count = |stack: &[usize]| stack.iter().product::<usize>() as f64;
    let matrices = count(&broadcast_shapes(of_a, of_b).expect("the type rule has passed"));
    let conversions = count(of_a) * unit.packing_cycles([rows, depth])
        + count(of_b) * unit.packing_cycles([columns, depth]);
    let shape = [rows, depth, columns];
    Estimate {
        exact: matrices * exact_cycles(shape),
        rounded: matrices * unit.cycles(shape) + conversions,
    }
}

pub(super) struct Rounded {
    unit: Unit,
    /// The rows of its C lie along memory.
    product: Product,
    /// Of A and of B, each with the place of its matrix for each matrix of C.
    factors: [(Conversion, Layout); 2],
    rows: Cuts,
    columns: Cuts,
    parts: Cuts,
    copy: CopyMatrix<f32>,
    /// Over the pieces of all matrices, or of all parts.
    tasks: Cuts,
    /// Writes the further outputs, from each piece of C as it is finished.
    converter: Option<Converter>,
}

impl Rounded {
    /// The result's rows must lie along memory, or else its columns, if there is no bias.
    pub fn new(product: Product, unit: Unit, request: &mut Request) -> Self {
        let product = if product.c.strides[1] == 1 { product } else { product.transposed() };
        let factors = [(Side::Left, product.swapped), (Side::Right, !product.swapped)].map(
            |(side, is_second)| {
                let mut source = request.input(usize::from(is_second)).clone();
                if is_second {
                    let rank = source.rank();
                    source.shape.swap(rank - 2, rank - 1);
                    source.strides.swap(rank - 2, rank - 1);
                }
                let conversion = Conversion::new(source, unit.form(side));
                request.conversions[usize::from(is_second)] = Some(conversion.clone());
                let places = conversion.places(&product.c.outer.shape);
                (conversion, places)
            },
        );
        let (&Product { rows, depth, columns, .. }, matrices) = (&product, product.matrices());
        let cycles = unit.cycles([rows, depth, columns]) * matrices as f64;
        let wanted = request.target.task_count(cycles as usize);
        let may_split = matrices == 1 && rows * columns < SPLIT_BELOW;
        let parts = Cuts::new(
            depth,
            BLOCK,
            if may_split { wanted.min(1 << (depth / PART_DEPTH).clamp(1, 32).ilog2()) } else { 1 },
        );
        let layers = matrices * parts.count;
        // A power of two of pieces gives the tasks equal shares.
        let cut = |extent: usize, count: usize| Cuts::new(extent, BLOCK, count.next_power_of_two());
        let [mut down, mut across] =
            [rows, columns].map(|extent| cut(extent, extent.div_ceil(PIECE)));
        while layers * down.count * across.count < wanted {
            let [lower, narrower] = [down, across].map(|cuts| cut(cuts.extent(), 2 * cuts.count));
            if lower.count > down.count
                && (rows / down.count >= columns / across.count || narrower.count == across.count)
            {
                down = lower;
            } else if narrower.count > across.count {
                across = narrower;
            } else {
                break;
            }
        }
        let tasks = Cuts::new(layers * down.count * across.count, 1, wanted);
        Self {
            unit,
            product,
            factors,
            rows: down,
            columns: across,
            parts,
            copy: copier(request.target),
            tasks,
            converter: None,
        }
    }

    /// # Safety
    /// As for [`Kernel::run`], inside [`Unit::enter`], and no other task may have this piece.
    unsafe fn run_piece(&self, operands: &[Address], piece: usize) {
        let p = &self.product;
        let (finish, result, scratch) = Finish::<f32>::bind(p.epilogue, operands);
        let (columns, band) = self.columns.split(piece);
        let (rows, layer) = self.rows.split(band);
        let (matrix, part) = if self.parts.count > 1 { (0, layer) } else { (layer, 0) };
        let [a, b] = [0, 1].map(|side| {
            let (conversion, places) = &self.factors[side];
            conversion.matrix(p.factors(operands)[side], places.position(matrix))
        });
        let (c, finish) = if self.parts.count > 1 {
            (p.partial(scratch, part).from(rows.start, columns.start), Finish::NONE)
        } else {
            let c = p.c.matrix::<f32>(result, matrix).from(rows.start, columns.start);
            (c, finish.from((c.start.addr() - result.0.addr()) / size_of::<f32>(), columns.start))
        };
        let depths = self.parts.piece(part);
        let product = bfloat16::Product {
            a: a.from(rows.start, depths.start),
            b: b.from(columns.start, depths.start),
            c: c.start,
            rows: Rows::Strided { count: rows.len(), stride: c.strides[0] },
            depth: depths.len(),
            columns: columns.len(),
            finish,
        };
        // SAFETY: the caller's contract. Pieces are cut at whole blocks, and the converter's source is C.
        unsafe {
            self.unit.multiply(&product);
            if let Some(converter) = &self.converter {
                converter.convert(
                    result,
                    &operands[3 + p.epilogue.input_count()..],
                    matrix,
                    [rows, columns],
                );
            }
        }
    }
}

impl Kernel for Rounded {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.tasks.run(|pieces| {
            // SAFETY: the caller's contract, and each task has its own pieces.
            self.unit.enter(|| pieces.for_each(|piece| unsafe { self.run_piece(operands, piece) }));
        });
        if self.parts.count > 1 {
            // SAFETY: every task has finished.
            unsafe { self.product.sum_parts(operands, self.parts.count, self.copy) };
        }
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.product.partial_bytes::<f32>(self.parts.count)
    }

    fn adopt(&mut self, _output: usize, converter: &Converter, _is_read: bool) -> bool {
        let Product { c, rows, columns, .. } = &self.product;
        let suits = self.converter.is_none()
            && self.parts.count == 1
            && converter.reads(c, [*rows, *columns]);
        if suits {
            self.converter = Some(converter.clone());
        }
        suits
    }

    fn method(&self) -> String {
        let notes = [
            (self.product.swapped, ", swapped"),
            (self.parts.count > 1, ", split depth"),
            (self.converter.is_some(), ", converts its result"),
        ];
        let notes: String = notes.iter().filter(|note| note.0).map(|note| note.1).collect();
        format!("{}{notes}, {} tasks", self.unit.method(), self.tasks.count)
    }
}
