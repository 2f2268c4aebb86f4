//! Moving values between devices, and the rule for the device on which an op runs.

use crate::backend::gpu;
use crate::base::{DType, Device, Error, Result};
use crate::ir::{Map, Op, Transfer};
use crate::value::autodiff::Backward;
use crate::value::recorder::misplaced;
use crate::value::{Differentiable, Gradients, Value};

impl Differentiable for Transfer {
    /// The walk takes each gradient to the device of its input.
    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|_| Ok(cx.grad().clone()))
    }
}

/// The dtype in which to combine operands that promote to `dtype`. NumPy's float64 is no reason to
/// refuse work on the GPU.
pub(crate) fn narrowed<'a>(dtype: DType, mut operands: impl Iterator<Item = &'a Value>) -> DType {
    if dtype == DType::F64 && operands.any(Value::is_on_gpu) { DType::F32 } else { dtype }
}

pub(super) fn no_doubles(op: &str) -> Error {
    misplaced(format!(
        "{op}: the GPU has no float64; convert to float32, as with float(), or work on the CPU"
    ))
}

impl Op {
    /// The device of the outputs. As in PyTorch, a 0-d tensor on the CPU goes with any other.
    #[inline]
    pub(crate) fn device(&self, inputs: &[&Value]) -> Result<Option<Device>> {
        let on_cpu = || inputs.iter().filter(|input| input.device == Some(Device::Cpu));
        let bound = on_cpu().find(|input| input.rank() > 0);
        match (self, inputs.iter().find(|input| input.is_on_gpu()), bound) {
            (Self::Transfer(Transfer { to: Device::Cpu }), ..) => return Ok(Some(Device::Cpu)),
            (Self::Transfer(_), ..) => drop(gpu::info()?),
            (_, Some(_), None) => {}
            (_, Some(gpu), Some(cpu)) => {
                return Err(misplaced(format!(
                    "{}: a {} tensor is on the GPU, and a {} one on the CPU; move one of them, \
                     with to('gpu') or cpu()",
                    self.description().name(),
                    gpu.ty(),
                    cpu.ty()
                )));
            }
            (_, None, Some(_)) => return Ok(Some(Device::Cpu)),
            (_, None, None) => {
                let decides = on_cpu().next().is_some() && inputs.iter().all(|it| it.rank() == 0);
                return Ok(decides.then_some(Device::Cpu));
            }
        }
        // A composite works out its single numbers on the host.
        let is_composite = matches!(self, Self::Composite(_));
        let is_double =
            |input: &&Value| input.dtype() == DType::F64 && (input.rank() > 0 || !is_composite);
        if *self == Self::Map(Map::Cast(DType::F64)) || inputs.iter().any(is_double) {
            return Err(no_doubles(self.description().name()));
        }
        Ok(Some(Device::Gpu))
    }
}

impl Value {
    /// This value on a device. Its gradient flows back to where it was.
    pub fn to(&self, device: Device) -> Result<Self> {
        self.placed(Some(device))
    }

    /// As [`Value::to`]. With `None`, the result is on the host and has no device.
    pub fn placed(&self, device: Option<Device>) -> Result<Self> {
        let to = device.unwrap_or_default();
        let moved = match to == self.device.unwrap_or_default() {
            true => self.clone(),
            false => Op::Transfer(Transfer { to }).value(&[self])?,
        };
        Ok(Self { device, ..moved })
    }

    /// [`Value::cast`] and [`Value::placed`], in the order that keeps `F64` off the GPU.
    pub fn converted(&self, dtype: DType, device: Option<Device>) -> Result<Self> {
        if self.device == device {
            self.cast(dtype)
        } else if self.is_on_gpu() {
            self.placed(device)?.cast(dtype)
        } else {
            self.cast(dtype)?.placed(device)
        }
    }
}
