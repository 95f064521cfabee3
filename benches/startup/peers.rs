//! The other caches that are measured.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::rig::Rig;
use crate::{Result, sample};

pub struct Peers {
    pub boost: Option<PathBuf>,
    pub python: Option<PathBuf>,
}

impl Peers {
    pub fn find(rig: &Rig<'_>) -> Result<Self> {
        let works = |name: &str, command: &mut Command| {
            let works = command.output().is_ok_and(|output| output.status.success());
            if !works {
                eprintln!("{name} is left out; scripts/with-opencl cargo bench installs it");
            }
            works
        };
        let folder = rig.folder()?;
        fs::write(folder.join("boost.cpp"), include_str!("peers/boost.cpp"))?;
        let flags = "-O2 -w boost.cpp -o boost -lOpenCL -lboost_filesystem".split(' ');
        let build = || {
            works("Boost.Compute", Command::new("c++").args(flags).current_dir(&folder))
                .then(|| folder.join("boost"))
        };

        let installed = env::var_os("OPENCL_CACHE_DEV_TOOLS")
            .map(|tools| Path::new(&tools).join("python/bin/python"));
        let python = rig.arguments.python.clone().or(installed).unwrap_or_else(|| "python3".into());
        let has_pyopencl = works("PyOpenCL", Command::new(&python).args(["-c", "import pyopencl"]));
        Ok(Self {
            boost: rig.arguments.boost.clone().or_else(build),
            python: has_pyopencl.then_some(python),
        })
    }

    pub fn command(&self, rig: &Rig<'_>, way: &str) -> Result<Command> {
        match (way, &self.boost, &self.python) {
            ("boost", Some(boost), _) => Ok(Command::new(boost)),
            ("python", _, Some(python)) => {
                let mut command = Command::new(python);
                command.args(["-c", include_str!("peers/with_pyopencl.py")]);
                Ok(command)
            }
            _ if way.starts_with("baseline") => {
                let mut command =
                    Command::new(rig.arguments.baseline.as_ref().ok_or("no baseline")?);
                command.args([sample::ARGUMENT, way]);
                Ok(command)
            }
            _ => rig.own(way),
        }
    }
}
