//! The test of a driver: one kernel is launched from source and from its machine code.

use std::slice;

use super::harvest::Harvest;
use crate::cl::ProgramHandle;
use crate::{Context, Device, Error, Result};

const ITEMS: usize = 256;
const GROUP: usize = 64;
/// It uses what the driver must set up around the code: constants, local memory and work-item ids.
const SOURCE: &str = "
constant uint primes[4] = {2, 3, 5, 7};
kernel void probe(global uint *out) {
    local uint shared[64];
    const uint me = get_local_id(0);
    shared[me] = get_global_id(0) * primes[me & 3] + get_num_groups(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = shared[63 - me] ^ as_uint((me + 1.0f) / get_global_size(0));
}";

/// Whether both give the same results. An error is the source build's, and says nothing about that.
pub(super) fn run(context: &Context, device: &Device) -> Result<bool> {
    let devices = slice::from_ref(device);
    let launch = |program: &ProgramHandle| {
        program.kernel("probe")?.launch_on_words(context, device, ITEMS, GROUP)
    };
    let harvest = Harvest::begin();
    let source = ProgramHandle::from_source(context, SOURCE.as_bytes())?;
    source.build(devices, c"")?;
    let ptx = source.binaries(devices).map_err(Error::unavailable)?.pop().unwrap_or_default();
    let expected = launch(&source)?;

    let Some(image) = harvest.image(&ptx) else { return Ok(false) };
    let loaded = ProgramHandle::from_binaries(context, &[(device, &image)]);
    let found = loaded.and_then(|loaded| loaded.build(devices, c"").and_then(|()| launch(&loaded)));
    Ok(found.is_ok_and(|found| found == expected && !found.contains(&0)))
}
