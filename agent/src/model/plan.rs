//! A plan's header. NVIDIA does not document it, so it is used to refuse early, never to accept.

use crate::base::{Error, Result, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::io::{Read, Seek, SeekFrom};

const METADATA_LIMIT: u32 = 1 << 20;

keywords!(
    /// TensorRT, or TensorRT-RTX, whose plans and version numbers are its own.
    Flavour { Standard = "tensorrt", Rtx = "tensorrt_rtx" }
);

impl Flavour {
    pub fn title(self) -> &'static str {
        if self == Self::Rtx { "TensorRT-RTX" } else { "TensorRT" }
    }
}

/// What a plan's first bytes say about where it was built.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub flavour: Flavour,
    pub tensorrt: Option<Version>,
    pub compute_capability: Option<Version>,
    pub sm_count: Option<u32>,
}

/// A file that holds a plan, perhaps after a prefix.
#[derive(Clone, Debug)]
pub struct PlanFile {
    pub header: Header,
    pub magic: String,
    /// Where the plan starts, after any Ultralytics prefix.
    pub offset: u64,
    pub size: u64,
    pub declared_size: Option<u64>,
    pub metadata: Option<Value>,
}

pub(super) fn not_a_plan() -> Error {
    error!(PlanUnreadable, "the file is empty or not a TensorRT plan; copy it again")
}

struct Head(Vec<u8>);

impl Head {
    fn read(file: &mut (impl Read + Seek), offset: u64, length: u64) -> Result<Self> {
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut bytes)?;
        Ok(Self(bytes))
    }

    fn at<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.0.get(offset..)?.first_chunk().copied()
    }

    fn u32(&self, offset: usize) -> Option<u32> {
        self.at(offset).map(u32::from_le_bytes)
    }

    fn u64(&self, offset: usize) -> Option<u64> {
        self.at(offset).map(u64::from_le_bytes)
    }

    /// Each value in an archive follows a type tag. A wrong tag means an unknown layout.
    fn tagged_u32(&self, offset: usize) -> Option<u32> {
        self.u32(offset).filter(|_| self.at(offset - 4) == Some([7, 0x80, 1, 0]))
    }

    fn tagged_u8(&self, offset: usize) -> Option<u32> {
        self.0.get(offset).filter(|_| self.at(offset - 4) == Some([2, 0x80, 1, 0])).map(|byte| (*byte).into())
    }

    fn read_device(&self, capability_at: usize, header: &mut Header) {
        let parts = self.tagged_u32(capability_at).zip(self.tagged_u32(capability_at + 8));
        if let Some((major @ 3..=20, minor @ 0..=9)) = parts {
            header.compute_capability = Some(Version(vec![major, minor]));
            header.sm_count = self.tagged_u32(capability_at + 88).filter(|count| (1..=1024).contains(count));
        }
    }
}

impl PlanFile {
    /// `None` if this is not a plan.
    pub fn read(file: &mut (impl Read + Seek)) -> Result<Option<Self>> {
        let total = file.seek(SeekFrom::End(0))?;
        let start = Head::read(file, 0, 5)?;
        let prefix = start.u32(0).filter(|length| *length < METADATA_LIMIT && start.at(4) == Some(*b"{"));
        let offset = prefix.map_or(0, |length| u64::from(length) + 4);
        let head = Head::read(file, offset, 1024)?;
        let Some(magic @ (b"ptrt" | b"ftrt" | b"vtrt")) = head.0.first_chunk() else { return Ok(None) };

        let flavour = if magic == b"vtrt" { Flavour::Rtx } else { Flavour::Standard };
        let mut header = Header { flavour, tensorrt: None, compute_capability: None, sm_count: None };
        let mut declared_size = None;
        if magic != b"ptrt" {
            declared_size = head.u64(16);
            header.tensorrt = head.at::<4>(24).map(|parts| Version(parts.map(u32::from).into()));
            // The device fields move in 10.6, and RTX plans are for no one GPU.
            let known_layout = flavour == Flavour::Standard
                && header.tensorrt.as_ref().is_some_and(|version| !version.at_least(10, 6));
            let engine_section =
                (32..head.0.len()).step_by(24).find(|entry| head.at(*entry) == Some(*b"NGNE"));
            if let Some(inner) = engine_section
                .and_then(|entry| head.u64(entry + 8))
                .filter(|inner| known_layout && *inner < total)
            {
                let archive = Head::read(file, offset + inner, 256)?;
                let for_one_gpu = archive.u32(52) == Some(0);
                if archive.at(0) == Some(*b"ptrt") && for_one_gpu {
                    archive.read_device(68, &mut header);
                }
            }
        } else if head.u32(4) == Some(0) {
            declared_size = head.u64(16).map(|size| size.saturating_add(24));
            header.tensorrt =
                [28, 33, 38, 43].map(|at| head.tagged_u8(at)).into_iter().collect::<Option<_>>().map(Version);
            head.read_device(56, &mut header);
        }
        let metadata = prefix.map(|length| Head::read(file, 4, length.into())).transpose()?;
        Ok(Some(Self {
            header,
            magic: String::from_utf8_lossy(magic).into(),
            offset,
            size: total - offset,
            declared_size,
            metadata: metadata.and_then(|json| serde_json::from_slice(&json.0).ok()),
        }))
    }

    /// Reads a file that must be a whole plan.
    pub fn open(path: &std::path::Path) -> Result<Self> {
        let plan = Self::read(&mut std::fs::File::open(path)?)?;
        let plan = plan.ok_or_else(not_a_plan)?;
        plan.check_whole().map(|()| plan)
    }

    pub fn check_whole(&self) -> Result<()> {
        match self.declared_size {
            Some(declared) if declared != self.size => {
                fail!(
                    PlanUnreadable,
                    "the plan has {} bytes, but its header says {declared}; copy it again",
                    self.size
                )
            }
            None if self.size < 64 => {
                fail!(PlanUnreadable, "the plan is cut short after {} bytes", self.size)
            }
            _ => Ok(()),
        }
    }
}
