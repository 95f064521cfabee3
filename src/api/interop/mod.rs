//! Conversions to and from the types of other OpenCL crates.

#[cfg(feature = "ocl-0_19")]
mod ocl;
#[cfg(feature = "opencl3-0_12")]
mod opencl3;
