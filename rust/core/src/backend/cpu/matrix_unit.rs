//! Which unit multiplies bfloat16: what the CPU has, whether the system grants it, and whether it works.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::kernels::agrees_with_emulation;
use super::{Isa, Path, Target};
use crate::base::{Result, bail, ensure};

/// A part of a CPU that multiplies bfloat16 numbers faster than `F32` ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MatrixUnit {
    /// Intel's tiles, under Linux.
    Amx,
    /// `vdpbf16ps`. It is chosen only on AMD's CPUs, since on Intel's it is no faster than `F32`.
    Avx512Bf16,
}

/// What `REPLAYGRAD_MATRIX_UNIT` asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum UnitChoice {
    Best,
    None,
    Real(MatrixUnit),
    Emulated(MatrixUnit),
}

impl UnitChoice {
    pub(super) const NAMED: [(&str, Self); 5] = [
        ("amx", Self::Real(MatrixUnit::Amx)),
        ("avx512_bf16", Self::Real(MatrixUnit::Avx512Bf16)),
        ("emulated_amx", Self::Emulated(MatrixUnit::Amx)),
        ("emulated_avx512_bf16", Self::Emulated(MatrixUnit::Avx512Bf16)),
        ("none", Self::None),
    ];

    pub(super) fn check(self) -> Result<Self> {
        if let Self::Real(unit) = self {
            let name = unit.name();
            ensure!(
                unit.is_present(),
                Value,
                "this machine lacks {name}; unset REPLAYGRAD_MATRIX_UNIT, or use emulated_{name}"
            );
        }
        Ok(self)
    }
}

/// A unit that is ready for use, or why there is none.
enum Found {
    Unit(MatrixUnit),
    Nothing(&'static str),
}

impl MatrixUnit {
    /// The name that `REPLAYGRAD_MATRIX_UNIT` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amx => "amx",
            Self::Avx512Bf16 => "avx512_bf16",
        }
    }

    /// Both units round with AVX512-BF16.
    pub(crate) fn is_present(self) -> bool {
        system::has_avx512_bf16() && (self == Self::Avx512Bf16 || system::has_amx())
    }

    /// The faster one of this CPU. It is remembered, because `cpuid` takes microseconds in a virtual machine.
    fn best() -> Option<Self> {
        static BEST: AtomicU8 = AtomicU8::new(0);
        let find = || match () {
            _ if Self::Amx.is_present() => 1,
            _ if Self::Avx512Bf16.is_present() && system::is_amd() => 2,
            _ => 3,
        };
        [Self::Amx, Self::Avx512Bf16].get(usize::from(once(&BEST, find)) - 1).copied()
    }

    /// On first use, asks the system for a unit that is present, and tries it.
    fn start(self) -> Result<Found> {
        const READY: u8 = 1;
        const REFUSED: u8 = 2;
        const WRONG: u8 = 3;
        static STATUS: [AtomicU8; 2] = [const { AtomicU8::new(0) }; 2];
        let try_it = || match () {
            _ if self == Self::Amx && !system::request_tiles() => REFUSED,
            // SAFETY: the unit is present and granted.
            #[allow(unsafe_code)]
            _ if unsafe { agrees_with_emulation(self) } => READY,
            _ => WRONG,
        };
        Ok(match once(&STATUS[self as usize], try_it) {
            READY => Found::Unit(self),
            REFUSED => Found::Nothing(
                "the system refused AMX, which needs Linux 5.16, and signal stacks of at least 12 KiB",
            ),
            _ => bail!(
                Device,
                "this CPU's {} gave a wrong result on a test product; set REPLAYGRAD_MATRIX_UNIT=none \
                 to compute in float32, and please report it",
                self.name()
            ),
        })
    }
}

/// The first answer of `find`, which is never 0. It takes no lock, which a `fork` could leave locked.
fn once(cell: &AtomicU8, find: impl FnOnce() -> u8) -> u8 {
    if cell.load(Relaxed) == 0 {
        _ = cell.compare_exchange(0, find(), Relaxed, Relaxed);
    }
    cell.load(Relaxed)
}

impl Target {
    fn find_unit(self) -> Result<Found> {
        Ok(Found::Nothing(match self.unit_choice() {
            UnitChoice::None => "REPLAYGRAD_MATRIX_UNIT turns it off",
            _ if self.path() != Path::Tuned => "REPLAYGRAD_KERNELS selects a reference",
            UnitChoice::Emulated(unit) => return Ok(Found::Unit(unit)),
            UnitChoice::Real(unit) => return unit.start(),
            UnitChoice::Best => match MatrixUnit::best() {
                Some(unit) if self.isa() == Isa::Avx512 => return unit.start(),
                Some(_) => "REPLAYGRAD_ISA turns AVX-512 off",
                None => "this machine has neither AMX under Linux nor AMD's AVX512-BF16",
            },
        }))
    }

    /// The unit for products whose [`Precision`](crate::Precision) allows rounding. The first call asks Linux
    /// for AMX's tiles, and fails if the unit's result for a small product differs from its emulation's.
    pub fn matrix_unit(self) -> Result<Option<MatrixUnit>> {
        Ok(if let Found::Unit(unit) = self.find_unit()? { Some(unit) } else { None })
    }

    /// The name of [`Target::matrix_unit`] and whether it is emulated, or why there is none.
    pub fn describe_matrix_unit(self) -> Result<String> {
        Ok(match (self.find_unit()?, self.unit_choice()) {
            (Found::Unit(unit), UnitChoice::Emulated(_)) => format!("{} (emulated)", unit.name()),
            (Found::Unit(unit), _) => unit.name().into(),
            (Found::Nothing(reason), _) => format!("none ({reason})"),
        })
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code, unused_unsafe, reason = "`cpuid` is a safe function only in newer Rust")]
mod system {
    use std::arch::x86_64::__cpuid_count;

    pub fn has_avx512_bf16() -> bool {
        pulp::x86::V4::is_available() && is_x86_feature_detected!("avx512bf16")
    }

    /// For a CPU with AVX-512, which has this leaf.
    pub fn has_amx() -> bool {
        const AMX_BF16_AND_TILE: u32 = 1 << 22 | 1 << 24;
        // SAFETY: every x86-64 has `cpuid`.
        let features = unsafe { __cpuid_count(7, 0) }.edx;
        cfg!(target_os = "linux") && features & AMX_BF16_AND_TILE == AMX_BF16_AND_TILE
    }

    pub fn is_amd() -> bool {
        // SAFETY: every x86-64 has `cpuid`.
        let vendor = unsafe { __cpuid_count(0, 0) };
        [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes).as_flattened() == b"AuthenticAMD"
    }

    /// Linux grants the tiles to all threads of the process, and to the children that it forks. It refuses if
    /// a thread's alternate signal stack has no room for them.
    #[cfg(target_os = "linux")]
    pub fn request_tiles() -> bool {
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        // SAFETY: the call takes no addresses.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn request_tiles() -> bool {
        false
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod system {
    pub use self::{
        never as has_amx, never as has_avx512_bf16, never as is_amd, never as request_tiles,
    };

    pub fn never() -> bool {
        false
    }
}
