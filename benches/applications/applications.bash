# Real applications, for `run` beside this file and for `scripts/check-applications`. They read it
# after `scripts/tools.bash`. Each function prints an application's results, and its arguments are the launcher.

packages darktable ffmpeg procps python3-venv
tool python-arrays from_pypi pyopencl mako
tool python-applications from_pypi opencv-python-headless openmm pyclesperanto
programs=$checkout/benches/applications/programs

# in_home FOLDER APPLICATION [LAUNCHER...]: the application and the driver keep their own caches in that folder.
in_home() {
    mkdir -p "$1"
    (cd "$1" && HOME=$1 XDG_CACHE_HOME=$1 XDG_CONFIG_HOME=$1 PYTHONWARNINGS=ignore "run_$2" "${@:3}")
}

# use_driver LIBRARY FOLDER: makes that driver the only one. The folder is for scratch files.
use_driver() {
    mkdir -p "$2/vendors"
    echo "$1" >"$2/vendors/only.icd"
    export OCL_ICD_VENDORS=$2/vendors/
    # darktable notes a CPU device in its settings as one not to use, in the eighth field.
    darktable_device=none=
    in_home "$2/settings" darktable >/dev/null 2>&1 || true
    darktable_device=$(awk '/^cldevice_v4_/ && NF > 8 { $8 = 0; print }' "$2/settings/darktable/darktablerc")
}

run_opencv() {
    OPENCV_OPENCL_DEVICE=:CPU: "$@" "$tools/python-applications/bin/python" "$programs/opencv.py"
}

run_pyclesperanto() {
    "$@" "$tools/python-applications/bin/python" "$programs/clesperanto.py"
}

run_openmm() {
    "$@" "$tools/python-applications/bin/python" "$programs/molecules.py"
}

run_pyopencl() {
    "$@" "$tools/python-arrays/bin/python" "$programs/arrays.py"
}

run_ffmpeg() {
    "$@" ffmpeg -loglevel error -init_hw_device opencl=cl:0.0 -filter_hw_device cl -f lavfi -i testsrc2=s=320x240:r=5:d=1 \
        -vf format=yuv420p,hwupload,unsharp_opencl,avgblur_opencl=3,sobel_opencl,transpose_opencl,hwdownload,format=yuv420p -f md5 -
}

run_darktable() {
    { printf 'P6 64 64 255\n' && seq 9999 | tr -d '\n' | cut -c1-12288; } >in.ppm
    rm -f out.ppm
    "$@" darktable-cli in.ppm out.ppm --core -d opencl --conf opencl=true \
        --conf opencl_disable_drivers_blacklist=true --conf "$darktable_device" >log || return
    grep -q "FINALLY: opencl is AVAILABLE" log && md5sum out.ppm
}
