//! The gradient of one value, while the walk gathers its terms.

use crate::base::{Result, Span, Type, View};
use crate::value::Value;

/// A region, and its gradient.
type Slice = (Vec<Span>, Value);

/// The gradients of slices are kept apart until the end. Padding each to full size would take
/// quadratic time in a recurrent layer, which reads a sequence step by step.
#[derive(Default)]
pub(super) struct Sum {
    whole: Option<Value>,
    slices: Option<(Type, Vec<Slice>)>,
}

impl Sum {
    pub fn add(&mut self, term: Value) -> Result<()> {
        self.whole = Some(match self.whole.take() {
            Some(earlier) => earlier.add(&term)?,
            None => term,
        });
        Ok(())
    }

    /// Adds the gradient of a slice of a value of type `ty`.
    pub fn add_slice(&mut self, ty: &Type, spans: &[Span], term: Value) {
        self.slices.get_or_insert_with(|| (ty.clone(), Vec::new())).1.push((spans.to_vec(), term));
    }

    pub fn total(mut self) -> Result<Option<Value>> {
        if let Some((ty, mut slices)) = self.slices.take() {
            slices.sort_by(|a, b| {
                a.0.iter().map(|span| span.start).cmp(b.0.iter().map(|span| span.start))
            });
            // One slice is added where it lies, which takes one pass over the whole, and not two.
            let is_lone = slices.len() == 1 && self.whole.is_some();
            if let Some(axis) = tiled_axis(&ty, &slices).filter(|_| !is_lone) {
                self.add(join(&ty, axis, slices)?)?;
            } else {
                for (spans, term) in slices {
                    self.whole = Some(match self.whole.take() {
                        Some(whole) => {
                            let sum = whole.view(&View::Slice(spans.clone()))?.add(&term)?;
                            whole.with_region(&spans, &sum)?
                        }
                        None => Value::zeros(&ty)?.with_region(&spans, &term)?,
                    });
                }
            }
        }
        Ok(self.whole)
    }
}

/// The one axis that sorted slices cut, if they are runs along it that coincide or lie apart.
fn tiled_axis(ty: &Type, slices: &[Slice]) -> Option<usize> {
    let is_cut = |axis: &usize| slices.iter().any(|slice| slice.0[*axis].len != ty.shape[*axis]);
    let mut cut = (0..ty.shape.len()).filter(is_cut);
    let axis = cut.next().filter(|_| cut.next().is_none())?;
    let are_apart = |pair: &[Slice]| {
        let [a, b] = [pair[0].0[axis], pair[1].0[axis]];
        a == b || a.start + a.len <= b.start
    };
    (slices.iter().all(|slice| slice.0[axis].step == 1) && slices.windows(2).all(are_apart))
        .then_some(axis)
}

/// Lays the slices side by side, with zeros in the gaps.
fn join(ty: &Type, axis: usize, slices: Vec<Slice>) -> Result<Value> {
    let gap = |len: usize| {
        let mut gap = ty.clone();
        gap.shape[axis] = len;
        (len > 0).then(|| Value::zeros(&gap)).transpose()
    };
    let (mut parts, mut end) = (Vec::<Value>::new(), 0);
    for (spans, term) in slices {
        let Span { start, len, .. } = spans[axis];
        if let Some(last) = parts.last_mut().filter(|_| start < end) {
            *last = last.add(&term)?;
        } else {
            parts.extend(gap(start - end)?.into_iter().chain([term]));
            end = start + len;
        }
    }
    parts.extend(gap(ty.shape[axis] - end)?);
    Value::concat(&parts, axis)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::base::Layout;
    use crate::testing::{assert_close, for_seeds, numbers};

    #[test]
    fn the_total_is_the_sum_of_the_padded_slices() {
        for_seeds(1000, |rng| {
            let (ty, usual_axis) = (Type::new(DType::F64, &[6, 6]).unwrap(), rng.below(2));
            let (mut sum, mut expected) = (Sum::default(), vec![0.0; 36]);
            for _ in 0..rng.between(1, 4) {
                let span =
                    Span { start: rng.below(4), len: rng.below(3), step: rng.pick(&[1, 1, 1, 2]) };
                let view = View::along(
                    &ty.shape,
                    if rng.one_in(8) { rng.below(2) } else { usual_axis },
                    span,
                );
                let region = view.apply(&Layout::row_major(&ty.shape)).unwrap();
                let term = rng.value(DType::F64, &region.shape);
                numbers(&term)
                    .iter()
                    .enumerate()
                    .for_each(|(i, x)| expected[region.position(i)] += x);
                let View::Slice(spans) = view else { unreachable!() };
                sum.add_slice(&ty, &spans, term);
            }
            assert_close(&sum.total().unwrap().unwrap(), &expected, 1e-15);
        });
    }
}
