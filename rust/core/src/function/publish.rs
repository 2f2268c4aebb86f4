//! The end of a call: the changes to tensors other than captured contents, and the results.

use std::borrow::Cow;
use std::sync::Arc;

use super::backward::Started;
use super::{Effect, Executable, NewGrad, Results, Sharing};
use crate::base::{Error, Result};
use crate::memory::{Array, Buffer};
use crate::tensor::stand_in::Argument;
use crate::tensor::{GradRows, History, Tensor, Tracking};
use crate::value::autodiff::{Barrier, Edge};
use crate::value::{Content, Storage};

type Spares = [Option<Arc<Buffer>>];

/// Marks a tensor as one that eager mode would have tracked.
fn seal(tensor: &Tensor) {
    seal_because(tensor, None);
}

fn seal_because(tensor: &Tensor, cause: Option<Arc<Error>>) {
    tensor.set_history(History::Computed(Edge::barrier(Barrier::Compiled(cause))));
}

impl Executable {
    pub(super) fn publish(
        &self,
        spares: &mut Spares,
        arguments: &[Argument<'_>],
        started: Option<Started>,
    ) -> Result<Results> {
        let mut call = self.backward.as_ref().zip(started);
        if let Some((backward, started)) = &mut call {
            backward.save(started, &self.code, spares);
        }
        let mut shared = self.shared_grads(spares, arguments)?.into_iter();
        for (owner, effect) in &self.interface.effects {
            let grad = matches!(effect, Effect::SetGrad(NewGrad::Shared(_)))
                .then(|| shared.next())
                .flatten();
            // An array has no gradient or history to change, and the guards refuse to write one.
            let Some(tensor) = owner.tensor(arguments) else { continue };
            match effect {
                &Effect::Write { output, is_counted } => {
                    let target = if is_counted { tensor } else { Cow::Owned(tensor.data()?) };
                    target.store(&self.take(spares, output, false).read()?)?;
                }
                Effect::Track(Tracking::Leaf) => tensor.make_leaf(),
                Effect::Track(Tracking::Off) if !tensor.is_view() => {
                    tensor.set_history(History::None);
                }
                // A write into a view changes the history of its base.
                Effect::Track(_) => seal(&tensor.base()),
                Effect::SetGrad(NewGrad::Nothing | NewGrad::Shared(_)) => tensor.put_grad(grad),
                Effect::SetGrad(NewGrad::Captured(grad)) => tensor.put_grad(Some(grad.clone())),
                Effect::SetGrad(NewGrad::Rows(rows)) => {
                    let [sums, slots] = [rows.sums, rows.slots].map(|output| {
                        let (delivery, spare) =
                            (&self.code.outputs()[output], spares[output].take());
                        Array::new(
                            spare.expect("it was bound"),
                            delivery.dtype,
                            delivery.layout.clone(),
                        )
                    });
                    tensor.put_rows(GradRows {
                        sums,
                        slots,
                        device: self.graph.outputs[rows.sums].device,
                    });
                }
                &Effect::SetGrad(NewGrad::Computed { output, tracked }) => {
                    let (delivery, spare) = (&self.code.outputs()[output], spares[output].as_mut());
                    let refill =
                        |spare| tensor.refill_grad(delivery.dtype, &delivery.layout, spare);
                    if tracked || !spare.is_some_and(refill) {
                        tensor.put_grad(Some(self.take(spares, output, tracked)));
                    }
                }
            }
        }
        let outputs = self.interface.results.iter();
        let results: Results =
            outputs.clone().map(|&(output, _)| self.take(spares, output, false)).collect();
        call.map(|(backward, started)| backward.link(started, &results)).transpose()?;
        for (result, &(_, tracked)) in results.iter().zip(outputs) {
            if tracked && result.tracking() == Tracking::Off {
                seal_because(result, self.interface.refusal.clone());
            }
        }
        Ok(results)
    }

    /// A new tensor on the buffer of an output.
    fn take(&self, spares: &mut Spares, output: usize, tracked: bool) -> Tensor {
        let (delivery, device) = (&self.code.outputs()[output], self.graph.outputs[output].device);
        let content = Content::Memory(spares[output].take().expect("it was bound"));
        let tensor = Tensor::of_storage(Storage::of(
            delivery.dtype,
            device,
            delivery.layout.clone(),
            content,
        ));
        if tracked {
            seal(&tensor);
        }
        tensor
    }

    /// The new gradients that share memory, in the order of their effects. They are made before any
    /// effect, because one may lie in a gradient that an effect replaces.
    fn shared_grads(&self, spares: &mut Spares, arguments: &[Argument<'_>]) -> Result<Vec<Tensor>> {
        let (mut grads, mut wholes) = (Vec::new(), Vec::<(usize, Tensor)>::new());
        for (_, effect) in &self.interface.effects {
            let Effect::SetGrad(NewGrad::Shared(sharing)) = effect else { continue };
            let Sharing { owner, output, views, logical, tracked } = &**sharing;
            let whole = match owner.as_ref().and_then(|owner| owner.tensor(arguments)) {
                Some(tensor) => tensor.into_owned(),
                None => {
                    let output = output.expect("only a captured owner has no output");
                    if spares[output].is_some() {
                        wholes.push((output, self.take(spares, output, false)));
                    }
                    wholes.iter().find(|it| it.0 == output).expect("it has been taken").1.clone()
                }
            };
            let grad = match views.is_empty() && !tracked && whole.tracking() == Tracking::Off {
                true => whole,
                false => whole.detached_part(views, logical.clone())?,
            };
            if *tracked {
                seal(&grad);
            }
            grads.push(grad);
        }
        Ok(grads)
    }
}
