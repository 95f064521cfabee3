//! A hit in the remote store, against a first load from disk. It needs the feature `remote`, and a
//! store and a signing key in the environment.

use std::fs;
use std::path::Path;

use crate::Result;
use crate::kernels::Application;
use crate::rig::{Rig, Samples, Table};

pub fn run(rig: &Rig<'_>, applications: &[Application]) -> Result<Table> {
    let mut rows = Vec::new();
    for application in applications {
        let drivers = rig.folder()?;
        let ready = |way: &str, own: &Path, is_online: bool, origin: Option<&str>| -> Result<_> {
            let mut command = rig.own(way)?;
            if !is_online {
                command.env_remove("OPENCL_CACHE_REMOTE");
            }
            let sample = rig.measure(command, application, own, &drivers)?;
            if origin.is_some_and(|origin| sample["origin"] != origin) {
                return Err(format!("expected a hit from {origin:?}: {sample}").into());
            }
            Ok(sample["ready"].clone())
        };
        let filled = rig.folder()?;
        ready("cached", &filled, true, None)?;
        for (name, way) in [("in process", "in-process"), ("with a worker", "cached")] {
            let [mut local, mut remote] = [Samples::default(), Samples::default()];
            for _ in 0..rig.arguments.samples {
                // Without its proof, an entry is loaded as for the first time.
                let _ = fs::remove_dir_all(filled.join("opencl-cache-v1/records"));
                local.add(&ready(way, &filled, false, Some("disk"))?);
                remote.add(&ready(way, &rig.folder()?, true, Some("remote"))?);
            }
            rows.push((vec![application.name.clone(), name.to_owned()], vec![local, remote]));
        }
    }
    Ok(Table {
        headings: &["application", "proof", "first load from disk, ms", "remote hit, ms"],
        rows,
    })
}
