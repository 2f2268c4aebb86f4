//! Cutting a batch of images into blocks that fit a cache, and the tables that index them.

use std::collections::TryReserveError;
use std::ops::Range;

use crate::backend::cpu::tasks::Cuts;
use crate::base::{Error, Result};

fn refuse(_: TryReserveError) -> Error {
    Error::Memory("conv2d: the image is too large to index; use a smaller one".into())
}

/// A block is several whole images, or a band of lines of one.
#[derive(Clone, Copy)]
pub(super) struct Blocks {
    height: usize,
    images: Cuts,
    bands: Cuts,
}

pub(super) struct Block {
    pub first_image: usize,
    /// Counted from the top of the first image.
    pub lines: Range<usize>,
}

impl Blocks {
    /// At least `count` blocks, if there are that many lines. The count stays a power of two where
    /// it can, so that tasks get equal shares.
    pub fn new(batch: usize, height: usize, count: usize) -> Self {
        let count = count.next_power_of_two();
        let bands = Cuts::new(height, 1, count.div_ceil(batch.max(1)));
        Self { height, images: Cuts::new(batch, 1, count), bands }
    }

    pub fn count(&self) -> usize {
        self.images.count * self.bands.count
    }

    /// The most images of any block.
    pub fn images(&self) -> usize {
        self.images.extent().div_ceil(self.images.count)
    }

    /// Refuses at once a block of lines of `width` whose tables could not be allocated. Building
    /// them entry by entry would first fill the memory.
    pub fn check_size<E>(&self, width: usize) -> Result<()> {
        let mut table = Vec::<E>::new();
        table.try_reserve(self.images() * self.height * width).map_err(refuse)?;
        std::hint::black_box(&table);
        Ok(())
    }

    pub fn block(&self, index: usize) -> Block {
        let images = self.images.piece(index / self.bands.count);
        let lines = match images.len() {
            1 => self.bands.piece(index % self.bands.count),
            count => 0..count * self.height,
        };
        Block { first_image: images.start, lines }
    }
}

/// Entries for the largest block, sorted by line, so that any block takes one slice of them.
pub(super) struct LineTable<E> {
    entries: Vec<E>,
    /// Where each line's entries start, and where the last line's end.
    starts: Vec<usize>,
}

impl<E> LineTable<E> {
    /// `line` gives the entries of an image and a line of it.
    pub fn new<I: ExactSizeIterator<Item = E>>(
        blocks: &Blocks,
        line: impl Fn(usize, usize) -> Option<I>,
    ) -> Result<Self> {
        let (mut entries, mut starts) = (Vec::new(), Vec::new());
        starts.try_reserve(blocks.images() * blocks.height + 1).map_err(refuse)?;
        for image in 0..blocks.images() {
            for y in 0..blocks.height {
                starts.push(entries.len());
                if let Some(new) = line(image, y) {
                    entries.try_reserve(new.len()).map_err(refuse)?;
                    entries.extend(new);
                }
            }
        }
        starts.push(entries.len());
        Ok(Self { entries, starts })
    }

    pub fn bytes(&self) -> usize {
        self.entries.capacity() * size_of::<E>() + size_of_val(&self.starts[..])
    }

    pub fn of(&self, block: &Block) -> &[E] {
        &self.entries[self.starts[block.lines.start]..self.starts[block.lines.end]]
    }
}

/// Sorts `0..count` into classes of equal key, in order of first appearance.
pub(super) fn classify<K: std::hash::Hash + Eq + Clone>(
    count: usize,
    key: impl Fn(usize) -> K,
) -> Vec<(K, Vec<usize>)> {
    let mut classes: Vec<(K, Vec<usize>)> = Vec::new();
    let mut places = rustc_hash::FxHashMap::default();
    for member in 0..count {
        let place = *places.entry(key(member)).or_insert_with_key(|key| {
            classes.push((key.clone(), Vec::new()));
            classes.len() - 1
        });
        classes[place].1.push(member);
    }
    classes
}
