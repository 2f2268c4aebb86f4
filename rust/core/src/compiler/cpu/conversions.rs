//! Places the conversions to bfloat16 that the kernels of products have asked for.
//!
//! All users of one form of a value share it, and one pass over the value writes all its forms: the forward and the
//! backward pass pair a matrix along different axes. A chain, a product or a pipeline that makes the value writes them itself.
//! Otherwise an instruction of their own comes right after the producer, while the value is in the cache, or for an
//! input just before its first user. A pipeline's body is a program of its own, and is treated alike.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::program::{Call, Home, Program, Slot};
use crate::backend::Located;
use crate::backend::cpu::{Conversion, Converter, Target};
use crate::base::{Layout, Phase};
use crate::plan::{Action, Pipeline};

/// The forms of one value that are wanted, each with its buffer.
struct Wanted {
    source: Located,
    forms: Vec<(Conversion, Located)>,
    phase: Phase,
}

/// The conversions that have buffers, but no place among the calls yet.
#[derive(Default)]
pub(super) struct Conversions {
    wanted: Vec<Wanted>,
    /// By the buffer and the layout of the source.
    places: FxHashMap<(usize, Layout), usize>,
}

impl Conversions {
    /// Forgets those whose buffers are not among the first so many.
    pub fn truncate(&mut self, buffers: usize) {
        self.wanted.iter_mut().for_each(|it| it.forms.retain(|form| form.1.buffer < buffers));
    }
}

impl Program {
    /// The buffer that will hold a conversion of a value. That of a steady weight outlasts the call.
    pub(super) fn converted(
        &mut self,
        value: &Located,
        conversion: Conversion,
        target: Target,
        phase: Phase,
    ) -> Located {
        let (bytes, at_value) = (conversion.bytes(), |layout| {
            value.with(Layout { offset: value.layout.offset, ..layout })
        });
        if self.is_steady(value)
            && let Some(buffer) = self.keep(
                &at_value(conversion.source.clone()),
                conversion.clone().into_packing(target),
                phase,
            )
        {
            return Located::whole(buffer, value.dtype, bytes);
        }
        let (source, Conversions { wanted, places }) =
            (at_value(conversion.as_stored()), &mut self.conversions);
        let place = *places.entry((source.buffer, source.layout.clone())).or_insert(wanted.len());
        if place == wanted.len() {
            wanted.push(Wanted { source, forms: Vec::new(), phase });
        }
        if let Some((_, known)) = wanted[place].forms.iter().find(|form| form.0 == conversion) {
            return known.clone();
        }
        let new = Located::whole(self.add_buffer(Home::Arena, bytes), value.dtype, bytes);
        self.conversions.wanted[place].forms.push((conversion, new.clone()));
        new
    }
}

pub(super) fn run(program: &mut Program, target: Target) {
    let mut calls = std::mem::take(&mut program.calls);
    for call in &mut calls {
        for (input, conversion) in call.inputs.iter_mut().zip(std::mem::take(&mut call.conversions))
        {
            if let Some(conversion) = conversion {
                *input = program.converted(input, conversion, target, call.phase);
            }
        }
    }
    let wanted = std::mem::take(&mut program.conversions).wanted;
    if wanted.is_empty() {
        return program.calls = calls;
    }
    let [mut producers, mut first_users] = [(); 2].map(|()| FxHashMap::default());
    for (index, call) in calls.iter().enumerate().rev() {
        producers.extend(call.outputs.iter().map(|output| (output.buffer, index)));
        first_users.extend(call.inputs.iter().map(|input| (input.buffer, index)));
    }
    let mut sources = FxHashMap::<usize, usize>::default();
    wanted.iter().for_each(|it| *sources.entry(it.source.buffer).or_default() += 1);
    // Those that come before each call.
    let mut before: Vec<Vec<_>> = calls.iter().map(|_| Vec::new()).collect();
    for Wanted { source, forms, phase } in wanted.into_iter().filter(|it| !it.forms.is_empty()) {
        let (conversions, outputs): (Vec<_>, Vec<_>) = forms.into_iter().unzip();
        let converter = Converter::new(conversions, target);
        let first_user =
            outputs.iter().map(|output| first_users[&output.buffer]).min().expect("it has forms");
        let Slot { home, bytes } = &program.buffers[source.buffer];
        let is_read = first_users.contains_key(&source.buffer)
            || sources[&source.buffer] > 1
            || !matches!(home, Home::Arena);
        match producers.get(&source.buffer) {
            Some(&index)
                if adopts(&mut calls[index], (&source, *bytes, is_read), &converter, &outputs) => {}
            Some(&index) => {
                before[index + 1].push((converter, source, outputs, calls[index].phase))
            }
            None => before[first_user].push((converter, source, outputs, phase)),
        }
    }
    for (call, own) in calls.into_iter().zip(before) {
        for (converter, source, outputs, phase) in own {
            program.push_packing(Box::new(converter), &source, outputs, phase);
        }
        program.calls.push(call);
    }
}

/// Has the producer of a value write its forms too, if it can.
fn adopts(
    call: &mut Call,
    (source, bytes, is_read): (&Located, usize, bool),
    converter: &Converter,
    forms: &[Located],
) -> bool {
    let output =
        call.outputs.iter().position(|it| it.buffer == source.buffer).expect("it is the producer");
    let has_room = call.inputs.len() + call.outputs.len() + forms.len() < Pipeline::MAX_OPERANDS;
    let is_adopted = source.layout.offset == 0
        && match &mut call.action {
            Action::Kernel(kernel) => has_room && kernel.adopt(output, converter, is_read),
            Action::Pipeline(pipeline) => {
                pipeline.adopt(call.inputs.len() + output, bytes, converter)
            }
        };
    if is_adopted {
        call.outputs.extend_from_slice(forms);
        Arc::make_mut(&mut call.work).outputs.extend(forms.iter().map(Located::ty));
    }
    is_adopted
}
