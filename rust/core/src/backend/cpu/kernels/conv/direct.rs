//! The forward pass and the gradient of the input, on the register tile, with no column buffer.
//!
//! Both gather: a result pixel sums over some taps, each reading one source pixel. Pixels that use
//! the same taps at the same distances form a class, and a class is a dense product whose rows are
//! its pixels and whose batch entries are its taps. That one idea covers padding, dilation, and the
//! phases of a strided backward pass, and multiplies no zeros.
#![allow(unsafe_code)]

use super::blocks::{Blocks, LineTable, classify};
use super::depthwise::{self, Depthwise};
use super::strips::{Strip, Strips};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::kernels::tile::{BatchEntry, Panel, Row, Rows, Tiles};
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Target};
use crate::base::{Layout, Result};
use crate::ir::{Conv, ConvAxis, Epilogue, Role};

/// The bytes of source and result in a block, which each panel of weights passes over in L2.
const BLOCK_BYTES: usize = 192 << 10;
/// Blocks are not split for more tasks below this many pixels: the classes at the edges would
/// fill too few rows of a tile.
const BLOCK_PIXELS: usize = 160;

/// The positions along one axis that use the same taps.
struct AxisClass {
    /// Each tap, and how far past the position's first source it reads.
    taps: Vec<(usize, usize)>,
    /// Each position, in order, and its first source.
    members: Vec<(usize, usize)>,
}

fn axis_classes(axis: &ConvAxis, result: Role) -> Vec<AxisClass> {
    let is_forward = result == Role::Output;
    let reads = |position| {
        let source = move |tap| {
            if is_forward { axis.source(position, tap) } else { axis.reader(position, tap) }
        };
        (0..axis.taps).filter_map(move |tap| Some((tap, source(tap)?)))
    };
    let first = |position| reads(position).map(|read| read.1).min().unwrap_or(0);
    let pattern = |position| {
        let first = first(position);
        reads(position).map(|(tap, source)| (tap, source - first)).collect::<Vec<_>>()
    };
    let classes = classify(if is_forward { axis.output } else { axis.input }, pattern).into_iter();
    let with_sources = |members: Vec<usize>| members.into_iter().map(|p| (p, first(p))).collect();
    classes.map(|(taps, members)| AxisClass { taps, members: with_sources(members) }).collect()
}

struct Class {
    rows: LineTable<Row>,
    entries: Vec<BatchEntry>,
    depth: usize,
}

/// Joins runs of batch entries that follow one another in both A and B, as the taps of a filter row do.
fn join(entries: Vec<BatchEntry>, depth: usize) -> (Vec<BatchEntry>, usize) {
    let follows =
        |pair: &[BatchEntry]| (pair[1].a, pair[1].b) == (pair[0].a + depth, pair[0].b + depth);
    let run = 1 + entries.windows(2).take_while(|pair| follows(pair)).count();
    if entries.chunks(run).all(|chunk| chunk.len() == run && chunk.windows(2).all(follows)) {
        return (entries.into_iter().step_by(run).collect(), depth * run);
    }
    (entries, depth)
}

pub(super) struct Direct<T> {
    tiles: Tiles<T>,
    /// Takes the place of the tiles, if the channels fill a vector.
    depthwise: Option<Depthwise<T>>,
    epilogue: Epilogue,
    classes: Vec<Class>,
    strips: Vec<Strip>,
    /// The elements of one image of the source and of the result.
    image: Row,
    blocks: Blocks,
    /// Pieces of the strips, for when there are too few blocks.
    shares: Cuts,
    tasks: Cuts,
}

impl<T: Real> Direct<T> {
    /// Its second input is the weight as [`Pack`](super::strips::Pack) leaves it.
    pub fn new(op: &Conv, target: Target) -> Result<Self> {
        let tiles = op.shape.tiles::<T>(target);
        let (shape, Strips { all: strips, depth, .. }) = (&op.shape, Strips::new(op, &tiles));
        let [source, result] = [op.result.factors()[0], op.result].map(|role| shape.layout(role));
        let across = shape.axes[1].taps;
        let wanted = target.task_count(shape.cycles(tiles.lanes));
        let for_cache = ((source.numel() + result.numel()) * size_of::<T>()).div_ceil(BLOCK_BYTES);
        let for_tasks = wanted.min(result.numel() / result.shape[1] / BLOCK_PIXELS);
        let blocks = Blocks::new(shape.batch, result.shape[2], for_cache.max(for_tasks / 2 + 1));
        blocks.check_size::<Row>(result.shape[3])?;
        let shares = Cuts::new(strips.len(), 1, wanted.min(8) / blocks.count());

        let [down, along] = shape.axes.each_ref().map(|axis| axis_classes(axis, op.result));
        let pixel = |layout: &Layout, image: usize, y: usize, x: usize| {
            image * layout.strides[0] + y * layout.strides[2] + x * layout.strides[3]
        };
        let mut classes = Vec::new();
        for (down, along) in down.iter().flat_map(|down| along.iter().map(move |x| (down, x))) {
            let (source, result) = (&source, &result);
            let rows = LineTable::new(&blocks, |image, y| {
                let place = down.members.binary_search_by_key(&y, |member| member.0).ok()?;
                let top = down.members[place].1;
                Some(along.members.iter().map(move |&(x, left)| Row {
                    a: pixel(source, image, top, left),
                    c: pixel(result, image, y, x),
                }))
            })?;
            let entries = down.taps.iter().flat_map(|&(tap_y, dy)| {
                along.taps.iter().map(move |&(tap_x, dx)| BatchEntry {
                    a: pixel(source, 0, dy, dx),
                    b: (tap_y * across + tap_x) * depth,
                })
            });
            let (entries, depth) = join(entries.collect(), depth);
            classes.push(Class { rows, entries, depth });
        }
        Ok(Self {
            tiles,
            depthwise: (shape.is_depthwise() && shape.groups >= tiles.lanes)
                .then(|| depthwise::select(target)),
            epilogue: op.epilogue,
            classes,
            strips,
            image: Row { a: source.strides[0], c: result.strides[0] },
            tasks: Cuts::new(blocks.count() * shares.count, 1, wanted),
            blocks,
            shares,
        })
    }
}

impl<T: Real> Kernel for Direct<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (finish, result, _) = Finish::<T>::bind(self.epilogue, operands);
        self.tasks.run(|units| {
            for unit in units {
                let block = self.blocks.block(unit / self.shares.count);
                for strip in &self.strips[self.shares.piece(unit % self.shares.count)] {
                    let position = block.first_image * self.image.c + strip.channels.start;
                    for class in &self.classes {
                        let panel = Panel {
                            a: operands[0].at(block.first_image * self.image.a + strip.source),
                            b: operands[1].at(strip.start),
                            c: result.at(position),
                            rows: Rows::Listed(class.rows.of(&block)),
                            columns: strip.channels.len(),
                            entries: &class.entries,
                            depth: class.depth,
                            a_step: 1,
                            b_step: strip.width,
                            finish: finish.from(position, strip.channels.start),
                        };
                        // SAFETY: a class names only taps that read inside the source, and no other
                        // task has these pixels and channels.
                        unsafe {
                            match self.depthwise {
                                Some(run) => run(&panel, class.rows.of(&block)),
                                None => self.tiles.run(&panel),
                            }
                        }
                    }
                }
            }
        });
        Ok(())
    }

    fn table_bytes(&self) -> usize {
        self.classes.iter().map(|class| class.rows.bytes()).sum()
    }

    fn method(&self) -> String {
        format!("direct, {} pixel classes, {} tasks", self.classes.len(), self.tasks.count)
    }
}
