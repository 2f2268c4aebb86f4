//! Each kernel against the CPU's. Every shader that a case makes is also translated for Metal and
//! DirectX, which takes no adapter.

mod composites;
mod elementwise;
mod kernels;
mod products;
mod statistics;

use std::collections::BTreeSet;
use std::sync::Mutex;

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ShaderStages, SubgroupOperationSet, ValidationFlags, Validator};

use super::link::link;
use super::tuning::{SIZES, Tuning};
use super::{CommandList, Limits, Located, Memory, Mode, Resident, Routine, schedule, transfer};
use crate::backend::cpu;
use crate::base::{Device, Phase, Result, lock};
use crate::ir::{Concat, Op};
use crate::memory::Array;
use crate::testing::{Rng, numbers};
use crate::value::Value;

/// In words. It is that of the smallest adapters.
const LIMIT: usize = 32 << 20;

/// Whether there is an adapter. `REPLAYGRAD_REQUIRE_GPU=1` makes the lack of one a failure.
fn has_adapter() -> bool {
    let Err(reason) = super::info() else { return true };
    assert!(
        std::env::var_os("REPLAYGRAD_REQUIRE_GPU").is_none_or(|value| value != "1"),
        "{reason}"
    );
    eprintln!("the shaders are translated and not run: {reason}");
    false
}

fn translate(source: &str) {
    static SEEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if !lock(&SEEN).insert(source.into()) {
        return;
    }
    let module = naga::front::wgsl::parse_str(source)
        .unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));
    let info = Validator::new(ValidationFlags::all(), Capabilities::SUBGROUP)
        .subgroup_stages(ShaderStages::COMPUTE)
        .subgroup_operations(SubgroupOperationSet::all())
        .validate(&module)
        .unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));
    let options = msl::Options { lang_version: (2, 0), ..Default::default() };
    let (metal, entries) =
        msl::write_string(&module, &info, &options, &Default::default()).unwrap();
    assert!(entries.entry_point_names[0].is_ok() && metal.contains("kernel void"));
    let (mut direct_x, options, entry) = (String::new(), Default::default(), Default::default());
    let entries =
        hlsl::Writer::new(&mut direct_x, &options, &entry).write(&module, &info, None).unwrap();
    assert!(entries.entry_point_names[0].is_ok() && direct_x.contains("[numthreads("));
}

/// Each pass must compile alone, and also under other names, beside itself.
fn translate_passes(commands: &CommandList) {
    for pass in &commands.passes {
        translate(&link(&[pass]).source);
        translate(&link(&[pass, pass]).source);
    }
}

/// `limit` is the words of a binding.
fn empty_list(limit: usize, tuning: Tuning) -> CommandList {
    // No kernel may need more buffers than WebGPU promises.
    let limits = Limits {
        buffer_bytes: 4 * LIMIT,
        binding_bytes: 4 * limit,
        storage_buffers: 7,
        workgroups_per_dimension: 65_535,
        workgroup_bytes: super::info().map_or(32 << 10, |info| info.limits.workgroup_bytes),
        subgroup_size: super::info().map_or(32, |info| info.limits.subgroup_size),
    };
    CommandList::with_limits(limits, tuning)
}

/// An op, and inputs on the host in any layout.
struct Case {
    op: Op,
    inputs: Vec<Array>,
    /// The words of a binding.
    limit: usize,
    tuning: Tuning,
    /// Code that the shaders have, and what to run in its place.
    patch: Option<[String; 2]>,
}

impl Case {
    fn new(op: Op, inputs: &[Value]) -> Self {
        let inputs = inputs.iter().map(|input| input.array().unwrap().clone()).collect();
        Self { op, inputs, limit: LIMIT, tuning: Tuning::default(), patch: None }
    }

    /// With any values of the tuned sizes.
    fn tuned(self, rng: &mut Rng) -> Self {
        let sizes = SIZES.iter().map(|(name, _, allowed)| format!("{name}={},", rng.pick(allowed)));
        Self { tuning: Tuning::parse(&sizes.collect::<String>()).unwrap(), ..self }
    }

    fn commands(&self) -> Result<CommandList> {
        let mut commands = empty_list(self.limit, self.tuning);
        let input = |array: &Array| commands.input(array.dtype(), array.layout(), true);
        let inputs: Vec<Located> = self.inputs.iter().map(input).collect();
        for output in commands.op(&self.op, &inputs, None, Phase::Forward)? {
            commands.deliver(output);
        }
        for pass in &mut commands.passes {
            if let Some([old, new]) = &self.patch {
                assert!(pass.code.contains(old));
                pass.code = pass.code.replace(old, new);
            }
        }
        translate_passes(&commands);
        Ok(commands)
    }

    /// The outputs, back on the host; `None` if there is no adapter.
    fn run(&self) -> Result<Option<Vec<Array>>> {
        let commands = self.commands()?;
        if !has_adapter() {
            return Ok(None);
        }
        // Gaps and offsets go up too.
        let upload = |array: &Array| {
            let len = array.buffer().len() / array.dtype().size();
            let whole =
                transfer::upload(&array.with_layout(crate::base::Layout::row_major(&[len])))?;
            Ok(whole.with_layout(array.layout().clone()))
        };
        let inputs = self.inputs.iter().map(upload).collect::<Result<Vec<_>>>()?;
        let routine = Routine::new(commands)?;
        let allocate = |it: &Located| {
            Ok(Array::new(
                Resident::unfilled(it.dtype, it.layout.numel())?,
                it.dtype,
                it.layout.clone(),
            ))
        };
        let outputs = routine.outputs().iter().map(allocate).collect::<Result<Vec<_>>>()?;
        let buffers: Vec<_> = outputs.iter().map(|output| &**output.buffer()).collect();
        routine.run(&Vec::from_iter(&inputs), &buffers, &mut Memory::default(), Mode::Eager)?;
        outputs.iter().map(|output| output.to_device(Device::Cpu)).collect::<Result<_>>().map(Some)
    }

    /// Checks that the GPU gives the CPU's error, or each of its numbers `x` within `tolerance(x)`.
    #[track_caller]
    fn check_with(&self, tolerance: impl Fn(f64) -> f64) {
        let Some(found) = self.run().transpose() else { return };
        let expected = cpu::eager::run(&self.op, &self.inputs.iter().collect::<Vec<_>>());
        assert_eq!(found.as_ref().err(), expected.as_ref().err(), "{:?}", self.op);
        for (found, expected) in found.into_iter().flatten().zip(expected.into_iter().flatten()) {
            assert_eq!(found.ty(), expected.ty());
            let [found, expected] = [found, expected].map(|array| numbers(&array.into()));
            for (index, (a, b)) in found.into_iter().zip(expected).enumerate() {
                let agrees = a == b
                    || (b.is_finite() && (a - b).abs() <= tolerance(b))
                    || a.is_nan() && b.is_nan();
                assert!(agrees, "element {index} of {:?} is {a:e}, not {b:e}", self.op);
            }
        }
    }

    #[track_caller]
    fn check(&self, tolerance: f64) {
        self.check_with(|_| tolerance);
    }
}

fn vector<T: crate::Element>(elements: &[T]) -> Value {
    Array::from_slice(&[elements.len()], elements).unwrap().into()
}

#[test]
fn the_parameters_of_a_dispatch_fit_a_uniform() {
    let concat = Op::Concat(Concat { axis: 0 });
    let mut commands = Case::new(concat, &vec![vector(&[1.0f32]); 6]).commands().unwrap();
    assert_eq!(schedule::dispatches(&commands).len(), 1);
    for pass in &mut commands.passes {
        pass.parameters.extend((0..1000).map(|index| (format!("extra{index}"), 0)));
    }
    for passes in schedule::dispatches(&commands) {
        let linked = link(&passes.iter().map(|&pass| &commands.passes[pass]).collect::<Vec<_>>());
        assert!(4 * linked.parameters.len() <= 16 << 10);
    }
}
