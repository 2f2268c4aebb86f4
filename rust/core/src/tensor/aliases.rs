//! Other tensors on a tensor's storage: its views, and those with no history.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{History, Tensor, Tracking};
use crate::base::{
    Device, Dims, Error, Layout, Result, Shape, Span, Tuple, Type, View, bail, ensure,
};
use crate::ir::{Description, Op, Windows};
use crate::memory::Array;
use crate::value::{Content, Counter, Data, Storage, recorder};

impl Tensor {
    /// A tensor that shares this one's storage, and sees it through `view`.
    pub fn view(&self, view: View) -> Result<Self> {
        let this = self.local()?;
        let state = this.state();
        view.output_type(&Type { dtype: state.storage.dtype, shape: state.logical.shape.clone() })?;
        // The tensor of a NumPy array with gaps is read-only, and takes any shape as a copy would.
        let any_shape = || {
            let shape = view.output_shape(&state.logical.shape);
            state.storage.read_only.map(|_| Layout::row_major(&shape))
        };
        let logical = view.apply(&state.logical).or_else(any_shape).ok_or_else(|| {
            Error::Value(format!(
                "view: the elements of this {} tensor are not evenly spaced in the new shape; \
                 use reshape, which copies when it must",
                Tuple(&state.logical.shape)
            ))
        })?;
        drop(state);
        this.view_as(view, logical)
    }

    /// A view of the diagonals of the last two axes, from the element at `row` and `column`.
    #[doc(hidden)]
    pub fn diagonal(&self, row: usize, column: usize) -> Result<Self> {
        let this = self.local()?;
        let Layout { shape, strides, offset } = this.state().logical.clone();
        let ([batch @ .., rows, columns], [outer @ .., down, across]) = (&shape[..], &strides[..])
        else {
            bail!(Value, "diagonal takes matrices, not shape {}", Tuple(&shape));
        };
        let span = match rows.saturating_sub(row).min(columns.saturating_sub(column)) {
            0 => Span::run(0, 0),
            1 => Span::run(row * columns + column, 1),
            len => Span { start: row * columns + column, len, step: columns + 1 },
        };
        // The merged matrices may have no strides, though their diagonals do.
        let merged = Shape::from_iter([batch, &[rows * columns]].concat());
        let matrices = this.view_as(View::Reshape(merged.clone()), Layout::row_major(&merged))?;
        let logical = Layout {
            shape: Shape::from_iter([batch, &[span.len]].concat()),
            strides: Dims::from_iter([outer, &[down + across]].concat()),
            offset: offset + span.len.min(1) * (row * down + column * across),
        };
        matrices.view_as(View::along(&merged, batch.len(), span), logical)
    }

    /// The windows of `size` elements, `step` apart. `axis` comes to count them, and a new axis after
    /// it runs through each. They are a snapshot that [mirrors](Self::mirror) this tensor.
    #[doc(hidden)]
    pub fn windows(&self, axis: usize, [size, step]: [usize; 2]) -> Result<Self> {
        let value = self.read()?;
        let op = Windows::along(value.shape(), axis, size, step);
        op.infer(&[value.ty()])?;
        let (mut storage, edge) = match &value.data {
            Data::Concrete(array) if !recorder::is_open() && !array.is_on_gpu() => {
                (overlapping(array, op, value.device)?, Op::from(op).record_only(&[&value])?.edge)
            }
            _ => {
                let copy = value.windows(axis, size, step)?;
                (Storage::new(&copy, None)?, copy.edge)
            }
        };
        storage.read_only = Some(
            "it is a copy of windows that share elements, as those of an expanded tensor do; \
             clone() it first",
        );
        let logical = op.apply(&self.local()?.state().logical);
        let tensor = Self::assemble(Arc::new(storage), Vec::new(), logical);
        tensor.set_history(edge.map_or(History::None, History::Computed));
        tensor.mirror(self)?;
        Ok(tensor)
    }

    /// Sees this local tensor through a checked view, which gives it the strides of `logical`.
    fn view_as(&self, view: View, logical: Layout) -> Result<Self> {
        let (storage, mut views, counter) = {
            let state = self.state();
            (state.storage.clone(), state.views.clone(), state.counter.clone())
        };
        let history = self.history_of_view(&view)?;
        view.append_to(&mut views, &storage.layout.shape);
        let is_cut = matches!(history, History::None);
        if is_cut {
            storage.opening.store(0, Relaxed);
        }
        let tensor = Self::assemble(storage, views, logical).counting_by(counter);
        tensor.state().hides_history = self.base().state().hides_history
            || (is_cut && self.base().tracking() == Tracking::Computed);
        tensor.set_history(history);
        Ok(tensor)
    }

    /// A view with another shape where PyTorch would give one, and a copy elsewhere.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let view = View::Reshape(Shape::from_slice(shape));
        view.output_type(&self.ty())?;
        self.local()?.note_strides();
        let is_view = self.state().logical.reshape(shape).is_some();
        if is_view { self.view(view) } else { Self::new(&self.read()?.view(&view)?) }
    }

    /// A tensor that shares this one's storage, and has no history.
    pub fn detach(&self) -> Result<Self> {
        let this = self.local()?;
        let is_tracked = this.tracking() != Tracking::Off;
        let state = this.state();
        if is_tracked {
            state.storage.opening.store(0, Relaxed);
        }
        let tensor =
            Self::assemble(state.storage.clone(), state.views.clone(), state.logical.clone());
        Ok(tensor.counting_by(state.counter.clone()))
    }

    /// As [`Tensor::detach`], but autograd does not know of writes through it, as with PyTorch's
    /// `.data`. A backward pass then reads the new numbers.
    pub fn data(&self) -> Result<Self> {
        Ok(self.detach()?.counting_by(Counter::separate()))
    }

    /// All of its storage, with no history.
    #[doc(hidden)]
    pub fn whole(&self) -> Result<Self> {
        let storage = self.local()?.state().storage.clone();
        Ok(Self::on_all_of(storage))
    }

    /// A number that only the tensors on its storage have, while any of them lives.
    pub(crate) fn storage_id(&self) -> usize {
        Arc::as_ptr(&self.state().storage).addr()
    }

    /// As `storage_id`, and under a trace the same for a captured tensor as for its new views.
    #[doc(hidden)]
    pub fn local_storage_id(&self) -> Result<usize> {
        Ok(self.local()?.storage_id())
    }

    /// The part of `whole` that this tensor is of [`Tensor::whole`], with no history.
    #[doc(hidden)]
    pub fn same_part_of(&self, whole: &Self) -> Result<Self> {
        let this = self.local()?;
        ensure!(whole.ty() == this.whole()?.ty(), Value, "{} is not like the storage", whole.ty());
        let (views, logical) = {
            let state = this.state();
            (state.views.clone(), state.logical.clone())
        };
        whole.detached_part(&views, logical)
    }

    /// A tensor with no history that sees this one through `views`, which must fit it.
    pub(crate) fn detached_part(&self, views: &[View], logical: Layout) -> Result<Self> {
        let part = self.detach()?;
        let mut state = part.state();
        let shape = state.storage.layout.shape.clone();
        views.iter().for_each(|view| view.clone().append_to(&mut state.views, &shape));
        state.logical = logical;
        drop(state);
        Ok(part)
    }
}

/// A storage of windows that overlap in memory, and so take no more of it than their source.
fn overlapping(source: &Array, op: Windows, device: Option<Device>) -> Result<Storage> {
    let source = source.owned_as(&source.layout().compact())?;
    let windows = source.with_layout(op.apply(source.layout()));
    // A plan takes a storage to lie within the memory of that many elements.
    let fits = windows.layout().end() <= windows.layout().numel();
    let windows = if fits { windows } else { windows.owned_as(&windows.layout().compact())? };
    let (dtype, layout) = (windows.dtype(), windows.layout().clone());
    Ok(Storage::of(dtype, device, layout, Content::Memory(windows.into_buffer())))
}
