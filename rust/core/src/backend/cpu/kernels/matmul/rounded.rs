//! Products on a matrix unit, from factors that come converted. The result is cut among the tasks, which has no
//! bearing on any sum.
#![allow(unsafe_code)]

use super::Product;
use crate::backend::cpu::kernels::bfloat16::{
    self, BLOCK, Conversion, Converter, Estimate, Rows, Side, Unit, exact_cycles,
};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Request};
use crate::base::{Layout, Result, broadcast_shapes};

/// The most rows and columns of a piece of C, which is still in the L2 cache if it is to be converted in turn.
const PIECE: usize = 256;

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
    /// Over the pieces of all matrices.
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
        // A power of two of pieces gives the tasks equal shares.
        let cut = |extent: usize, count: usize| Cuts::new(extent, BLOCK, count.next_power_of_two());
        let [mut down, mut across] =
            [rows, columns].map(|extent| cut(extent, extent.div_ceil(PIECE)));
        while matrices * down.count * across.count < wanted {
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
        let tasks = Cuts::new(matrices * down.count * across.count, 1, wanted);
        Self { unit, product, factors, rows: down, columns: across, tasks, converter: None }
    }

    /// # Safety
    /// As for [`Kernel::run`], inside [`Unit::enter`], and no other task may have this piece.
    unsafe fn run_piece(&self, operands: &[Address], piece: usize) {
        let p = &self.product;
        let (finish, result, _) = Finish::<f32>::bind(p.epilogue, operands);
        let (columns, band) = self.columns.split(piece);
        let (rows, matrix) = self.rows.split(band);
        let [a, b] = [0, 1].map(|side| {
            let (conversion, places) = &self.factors[side];
            conversion.matrix(p.factors(operands)[side], places.position(matrix))
        });
        let c = p.c.matrix::<f32>(result, matrix).from(rows.start, columns.start);
        let product = bfloat16::Product {
            a: a.from(rows.start, 0),
            b: b.from(columns.start, 0),
            c: c.start,
            rows: Rows::Strided { count: rows.len(), stride: c.strides[0] },
            depth: p.depth,
            columns: columns.len(),
            finish: finish
                .from((c.start.addr() - result.0.addr()) / size_of::<f32>(), columns.start),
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
        Ok(())
    }

    fn adopt(&mut self, _output: usize, converter: &Converter) -> bool {
        let Product { c, rows, columns, .. } = &self.product;
        let suits = self.converter.is_none() && converter.reads(c, [*rows, *columns]);
        if suits {
            self.converter = Some(converter.clone());
        }
        suits
    }

    fn method(&self) -> String {
        let swapped = if self.product.swapped { ", swapped" } else { "" };
        let converts = if self.converter.is_some() { ", converts its result" } else { "" };
        format!("{}{swapped}{converts}, {} tasks", self.unit.method(), self.tasks.count)
    }
}
