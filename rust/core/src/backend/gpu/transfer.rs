//! Arrays on the GPU, and their way there and back.

use std::any::Any;
use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use super::driver::{Allocation, Gpu, Provenance, Readback};
use crate::base::{DType, Error, Layout, Result, bail, lock};
use crate::memory::{Array, Buffer, DeviceMemory};

/// The memory of a [`Buffer`] on the GPU: one word for each element.
pub(crate) struct Resident {
    pub(super) allocation: Allocation,
    /// Where its only word has been sent ahead of a read, which then takes no submission.
    pub(super) ahead: Mutex<Option<(Arc<Readback>, usize)>>,
    /// That of the latest write, if there has been one.
    pub(super) provenance: Mutex<Option<Provenance>>,
}

impl DeviceMemory for Resident {}

impl Buffer {
    /// What lies behind a buffer on the GPU.
    pub fn resident(&self) -> Option<&Resident> {
        (self.device_memory()? as &dyn Any).downcast_ref()
    }
}

impl Resident {
    fn buffer(allocation: Allocation, bytes: usize, provenance: Option<Provenance>) -> Arc<Buffer> {
        Buffer::on_gpu(
            Self { allocation, ahead: Mutex::default(), provenance: provenance.into() },
            bytes,
        )
    }

    /// A buffer for a shader to fill.
    pub fn unfilled(dtype: DType, elements: usize) -> Result<Arc<Buffer>> {
        Ok(Self::buffer(Gpu::get()?.allocate(elements)?, elements * dtype.size(), None))
    }

    pub fn elements(&self) -> usize {
        self.allocation.words()
    }

    /// A copy, as a buffer of `bytes` bytes.
    pub fn duplicate(&self, bytes: usize) -> Result<Arc<Buffer>> {
        let gpu = Gpu::get()?;
        let copy = gpu.allocate(self.elements())?;
        let first = gpu.epoch();
        self.refuse_lost(gpu)?;
        let mut batch = gpu.batch();
        batch.copy(&self.allocation, &copy, self.elements());
        Ok(Self::buffer(copy, bytes, Some(batch.work_since(first))))
    }

    /// Fails if the work that wrote it is known not to have run.
    pub(super) fn refuse_lost(&self, gpu: &Gpu) -> Result<()> {
        lock(&self.provenance).map_or(Ok(()), |provenance| gpu.refuse_lost(provenance))
    }

    pub(super) fn of(buffer: &Buffer) -> &Self {
        buffer.resident().expect("it was placed on the GPU")
    }
}

/// The same numbers, with no more positions between the first and the last than there are elements.
pub(crate) fn tight(array: &Array) -> Result<Cow<'_, Array>> {
    let layout = array.layout();
    if layout.rebased().end() <= layout.numel() {
        return Ok(Cow::Borrowed(array));
    }
    array.arranged(&layout.compact()).map(Cow::Owned)
}

/// The words that stand for a host array on the GPU, from its first element to its last.
pub(super) fn encode(array: &Array) -> Result<Cow<'_, [u32]>> {
    let (layout, size) = (array.layout(), array.dtype().size());
    if layout.numel() == 0 {
        return Ok(Cow::Borrowed(&[]));
    }
    let bytes = &array.buffer().as_bytes()[layout.offset * size..layout.end() * size];
    let narrowed = |&integer: &i64| {
        i32::try_from(integer).map(i32::cast_unsigned).map_err(|_| {
            Error::Device(format!(
                "the integer {integer} does not fit the GPU, which holds int64 in 32 bits; keep \
                 this tensor on the CPU"
            ))
        })
    };
    Ok(match array.dtype() {
        DType::F32 => Cow::Borrowed(bytemuck::cast_slice(bytes)),
        DType::I64 => bytemuck::cast_slice(bytes).iter().map(narrowed).collect::<Result<_>>()?,
        DType::Bool => bytes.iter().map(|&byte| u32::from(byte != 0)).collect(),
        DType::F64 => bail!(Device, "the GPU has no float64; convert the data to float32"),
    })
}

/// Copies a host array to the GPU, with its order of axes.
pub(crate) fn upload(array: &Array) -> Result<Array> {
    let uploaded = upload_unsubmitted(array)?;
    let mut batch = Gpu::get()?.batch();
    if batch.is_heavy() {
        batch.submit()?;
    }
    Ok(uploaded)
}

/// [`upload`], for a caller that is about to submit.
pub(crate) fn upload_unsubmitted(array: &Array) -> Result<Array> {
    let (gpu, array) = (Gpu::get()?, tight(array)?);
    let words = encode(&array)?;
    let allocation = gpu.allocate_idle(words.len())?;
    let provenance = gpu.batch().write(&allocation, &words)?;
    let buffer = Resident::buffer(allocation, words.len() * array.dtype().size(), Some(provenance));
    Ok(Array::new(buffer, array.dtype(), array.layout().rebased()))
}

/// Copies an array from the GPU, with its order of axes.
pub(crate) fn download(array: &Array) -> Result<Array> {
    let ahead = lock(&Resident::of(array.buffer()).ahead).clone();
    match ahead {
        Some((readback, at)) => decode(&readback.words()?[at..=at], array),
        None => Ok(download_all(std::slice::from_ref(array))?.swap_remove(0)),
    }
}

/// [`download`] of each array, in one submission.
pub(crate) fn download_all(arrays: &[Array]) -> Result<Vec<Array>> {
    let gpu = Gpu::get()?;
    let first = gpu.epoch();
    let prepare = |array| {
        let array = tight(array)?;
        Resident::of(array.buffer()).refuse_lost(gpu)?;
        Ok((gpu.readback(array.layout().rebased().end())?, array))
    };
    let pending = arrays.iter().map(prepare).collect::<Result<Vec<_>>>()?;
    let mut batch = gpu.batch();
    for (readback, array) in pending.iter().filter(|pair| pair.1.layout().numel() > 0) {
        let range = array.layout().offset..array.layout().end();
        batch.fetch(&Resident::of(array.buffer()).allocation, range, readback, 0);
    }
    let work = batch.work_since(first);
    batch.submit()?;
    drop(batch);
    gpu.confirm(work)?;
    pending.iter().map(|(readback, array)| decode(readback.words()?, array)).collect()
}

/// The host array of the words that `like` has from its first element on.
fn decode(words: &[u32], like: &Array) -> Result<Array> {
    let buffer = match like.dtype() {
        DType::I64 => Buffer::collect(words.iter().map(|word| i64::from(word.cast_signed()))),
        DType::Bool => Buffer::collect(words.iter().map(|&word| u8::from(word != 0))),
        DType::F32 => Buffer::copy_of(bytemuck::cast_slice(words)),
        DType::F64 => unreachable!("nothing of this dtype goes up"),
    };
    Ok(Array::new(buffer?, like.dtype(), Layout::rebased(like.layout())))
}
