//! The proxy of a captured tensor: the same views of a proxy storage, and the same place on the tape.

use std::sync::Arc;

use super::session::{ProxyStorage, Session, holding, start_history};
use super::{Owner, Source, address_of};
use crate::base::{Result, ensure, lock};
use crate::tensor::{Derived, History, Tensor};
use crate::value::autodiff::{self, Edge, Observer};
use crate::value::recorder::untraced;
use crate::value::{Counter, mapped};

impl Session {
    pub fn capture(&mut self, real: &Tensor) -> Result<Tensor> {
        if let Some(&place) = self.places.get(&real.id()) {
            return Ok(self.externals[place].stand_in.clone());
        }
        let signature = real.signature();
        let proxy = self.on_proxy_storage(real)?;
        let storage = real.state().storage.clone();
        if lock(&storage.mirrored).is_some() {
            storage.check_mirror()?;
            self.guards.mirrors.push((real.clone(), storage));
        }
        let (base, mut retainers) = (real.base(), Vec::new());
        if !real.is_view() {
            start_history(&proxy, real.tracking());
            let hooks = real.hooks();
            if !hooks.is_empty() {
                let edge = proxy.last_edge().unwrap_or_else(|| proxy.accumulator());
                hooks.into_iter().for_each(|hook| drop(edge.observe(Observer::Hook(hook))));
            }
        } else {
            let (base, views) = (self.capture(&base)?, real.views_of_base());
            let derived = self.derived(real, &base, &mut retainers)?;
            proxy.set_history(History::View { base, views, derived });
        }
        if real.state().retains_grad {
            proxy.retain_grad()?;
        }
        self.guards.signatures.push((real.clone(), signature));
        self.places.insert(real.id(), self.externals.len());
        self.enrol(Owner::Captured(real.clone()), Some(real.clone()), &proxy);
        for retainer in &retainers {
            self.capture(retainer)?;
        }
        Ok(proxy)
    }

    fn on_proxy_storage(&mut self, real: &Tensor) -> Result<Tensor> {
        let (storage, views, logical, counter) = {
            let state = real.state();
            (
                state.storage.clone(),
                state.views.clone(),
                state.logical.clone(),
                state.counter.clone(),
            )
        };
        ensure!(!storage.is_mapped(), Trace, "{}", mapped::unreadable());
        let address = address_of(&storage);
        if !self.storages.contains_key(&address) {
            let input = self.guards.sources.len();
            let value =
                self.add_input(Source::Captured, storage.dtype, &storage.layout, storage.device)?;
            let mut proxy = holding(value, storage.layout.clone());
            proxy.read_only = storage.read_only;
            let pair =
                ProxyStorage { real: storage, proxy: Arc::new(proxy), input, counters: Vec::new() };
            self.storages.insert(address, pair);
        }
        let ProxyStorage { proxy, counters, .. } =
            self.storages.get_mut(&address).expect("it is there now");
        let place =
            counters.iter().position(|[real, _]| real.id() == counter.id()).unwrap_or_else(|| {
                counters.push([counter, Counter::separate()]);
                counters.len() - 1
            });
        Ok(Tensor::assemble(proxy.clone(), views, logical).counting_by(counters[place][1].clone()))
    }

    /// Copies the entries that lead from the view `real` to its base. The tensors that retain a
    /// gradient on the way go to `retainers`.
    fn derived(
        &mut self,
        real: &Tensor,
        base: &Tensor,
        retainers: &mut Vec<Tensor>,
    ) -> Result<Option<Derived>> {
        let Some(source) = base.last_edge() else { return Ok(None) };
        let (end, first) = (real.base().last_edge(), untraced(|| real.edge())?);
        let line = std::iter::successors(first, |edge| Some(edge.as_view()?.0.clone()));
        let line: Vec<Edge> =
            line.take_while(|edge| !end.as_ref().is_some_and(|end| end.is(edge))).collect();
        let (mut edge, mut is_particular) = (source.clone(), false);
        for step in line.iter().rev() {
            let Some((_, ty, view)) = step.as_view() else { return Ok(None) };
            if let Some(known) = self.edges.get(&step.entry_id()) {
                (edge, is_particular) = (known.clone(), true);
                continue;
            }
            edge = autodiff::record_views(edge, ty.clone(), std::slice::from_ref(view))?
                .outside_view();
            step.hooks().for_each(|hook| drop(edge.observe(Observer::Hook(hook))));
            retainers.extend(step.retainers().map(Tensor::of_holder));
            is_particular |= !step.observers().is_empty();
            self.edges.insert(step.entry_id(), edge.clone());
        }
        if is_particular {
            self.guards.versions.push((real.clone(), real.counted_writes()));
        }
        Ok(Some(Derived { edge, source, version: 0 }))
    }
}
