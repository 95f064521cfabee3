//! Gets a program's binaries while believing nothing that the driver says.

use std::ffi::c_void;

use cl3::program::{CL_PROGRAM_BINARIES, CL_PROGRAM_BINARY_SIZES, CL_PROGRAM_DEVICES};

use super::device::Device;
use super::program::ProgramHandle;
use crate::Error;
use crate::base::limits::MAX_BINARY;

/// What a size holds until the driver writes it.
const UNWRITTEN: usize = usize::MAX;
/// Room behind each array and buffer for a driver that writes too far.
const SPARE_SLOTS: usize = 8;
const GUARD_LENGTH: usize = 4096;
/// What buffers and their guards hold until the driver writes them.
const FILLER: u8 = 0xA5;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadReply {
    #[error(transparent)]
    Call(#[from] Error),
    #[error("the driver does not list {0} among the program's devices")]
    DeviceMissing(String),
    #[error("the driver returned {returned} {what} for {devices} devices")]
    WrongCount { what: &'static str, returned: usize, devices: usize },
    #[error("the driver left a binary's size unwritten")]
    SizeUnwritten,
    #[error("the driver reported a binary of size zero")]
    SizeZero,
    #[error("the driver reported a binary of {0} bytes; the limit is {MAX_BINARY}")]
    SizeHuge(usize),
    #[error("the driver's sizes or devices changed between calls")]
    Changed,
    #[error("there is no memory for a binary of {0} bytes")]
    NoMemory(usize),
    #[error("the driver wrote past the end of a binary")]
    Overrun,
    #[error("the driver did not write the whole binary")]
    Incomplete,
}

impl ProgramHandle {
    /// The binaries of `wanted`, in that order, whichever order the driver has them in.
    pub fn binaries(&self, wanted: &[Device]) -> Result<Vec<Vec<u8>>, BadReply> {
        let listed = self.listed_devices()?;
        let slot_of = |device: &Device| {
            let slot = listed.iter().position(|&id| id == device.as_raw());
            slot.ok_or_else(|| BadReply::DeviceMissing(device.name()))
        };
        let slots = wanted.iter().map(slot_of).collect::<Result<Vec<_>, _>>()?;

        let sizes = self.sizes(listed.len())?;
        if slots.iter().any(|&slot| sizes[slot] == 0) {
            return Err(BadReply::SizeZero);
        }

        // PoCL dereferences a null slot, so the devices that we do not want get a buffer too.
        let mut buffers = sizes.iter().map(|&size| guarded(size)).collect::<Result<Vec<_>, _>>()?;
        let mut starts: Vec<_> = buffers.iter_mut().map(|buffer| buffer.as_mut_ptr()).collect();
        // SAFETY: each pointer leads to a buffer of the size that the driver asked for.
        unsafe { self.fill(CL_PROGRAM_BINARIES, "binaries", &mut starts, listed.len()) }?;

        let is_filler = |bytes: &[u8]| bytes.iter().all(|&byte| byte == FILLER);
        if buffers.iter().zip(&sizes).any(|(buffer, &size)| !is_filler(&buffer[size..])) {
            return Err(BadReply::Overrun);
        }
        if self.sizes(listed.len())? != sizes || self.listed_devices()? != listed {
            return Err(BadReply::Changed);
        }
        let take = |slot: usize| {
            let mut binary = std::mem::take(&mut buffers[slot]);
            binary.truncate(sizes[slot]);
            let tail = &binary[binary.len().saturating_sub(32)..];
            if is_filler(tail) { Err(BadReply::Incomplete) } else { Ok(binary) }
        };
        slots.into_iter().map(take).collect()
    }

    fn listed_devices(&self) -> Result<Vec<*mut c_void>, Error> {
        // SAFETY: the program is valid. The handles are only compared.
        let reply = unsafe { query!(clGetProgramInfo(self.as_raw(), CL_PROGRAM_DEVICES)) }?;
        Ok(reply.words().map(std::ptr::without_provenance_mut).collect())
    }

    fn sizes(&self, devices: usize) -> Result<Vec<usize>, BadReply> {
        let mut sizes = vec![UNWRITTEN; devices + SPARE_SLOTS];
        // SAFETY: this query writes plain numbers.
        unsafe { self.fill(CL_PROGRAM_BINARY_SIZES, "sizes", &mut sizes, devices) }?;
        if sizes.drain(devices..).any(|spare| spare != UNWRITTEN) {
            return Err(BadReply::Overrun);
        }
        match sizes.iter().copied().max() {
            Some(UNWRITTEN) => Err(BadReply::SizeUnwritten),
            Some(size) if size > MAX_BINARY => Err(BadReply::SizeHuge(size)),
            _ => Ok(sizes),
        }
    }

    /// Runs a query that takes an array with one element per device.
    ///
    /// # Safety
    /// `array` must start with `devices` elements of the kind that the query expects.
    unsafe fn fill<T>(
        &self,
        query: u32,
        what: &'static str,
        array: &mut [T],
        devices: usize,
    ) -> Result<(), BadReply> {
        let (size, start) = (devices * size_of::<T>(), array.as_mut_ptr().cast());
        let mut written = 0;
        self.ask_to_be_left_alone();
        // SAFETY: the program is valid, and the caller vouches for the array.
        unsafe { call!(clGetProgramInfo(self.as_raw(), query, size, start, &raw mut written)) }?;
        if written != size {
            return Err(BadReply::WrongCount { what, returned: written / size_of::<T>(), devices });
        }
        Ok(())
    }
}

fn guarded(size: usize) -> Result<Vec<u8>, BadReply> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(size + GUARD_LENGTH).map_err(|_| BadReply::NoMemory(size))?;
    buffer.resize(size + GUARD_LENGTH, FILLER);
    Ok(buffer)
}
