//! The description of an adapter.

/// The adapter in use.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// The name that its driver gives it.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// `"vulkan"`, `"metal"` or `"dx12"`.
    pub api: &'static str,
    /// The name and version of the driver, as far as it tells them.
    pub driver: String,
    /// What bounds the work that it takes.
    pub limits: Limits,
    /// Whether a profile has the GPU's own times. If not, it has those that the CPU waited.
    pub has_timestamps: bool,
}

/// What an adapter is, from the most preferred to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Kind {
    /// A GPU with memory of its own.
    Discrete,
    /// A GPU that shares the CPU's memory.
    Integrated,
    /// A GPU that a virtual machine passes through.
    Virtual,
    /// One whose driver does not say.
    Other,
    /// An imitation that runs on the CPU. It counts only with `REPLAYGRAD_GPU_SOFTWARE=1`.
    Software,
}

impl Kind {
    /// The name of the variant, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Discrete => "discrete",
            Self::Integrated => "integrated",
            Self::Virtual => "virtual",
            Self::Other => "other",
            Self::Software => "software",
        }
    }
}

/// The limits that the backend keeps to on an adapter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The bytes of one tensor.
    pub buffer_bytes: usize,
    /// The bytes of a tensor that one dispatch can see. Products, copies and elementwise ops take
    /// larger ones in pieces.
    pub binding_bytes: usize,
    /// The buffers that the operands of one dispatch may lie in.
    pub storage_buffers: usize,
    /// The workgroups along one dimension of a dispatch.
    pub workgroups_per_dimension: usize,
    /// The bytes of memory that the threads of a workgroup share.
    pub workgroup_bytes: usize,
    /// The threads that can exchange numbers in registers, or 1 if none can.
    pub subgroup_size: usize,
}
