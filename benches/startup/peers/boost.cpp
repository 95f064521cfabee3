// One sample of Boost.Compute's offline cache: DEVICE launch|build FILE
#define CL_TARGET_OPENCL_VERSION 120
#define BOOST_COMPUTE_USE_OFFLINE_CACHE
#include <boost/compute/core.hpp>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <sstream>

namespace compute = boost::compute;
using Clock = std::chrono::steady_clock;

static double milliseconds(Clock::time_point since) {
    return std::chrono::duration<double, std::milli>(Clock::now() - since).count();
}

int main(int, char **arguments) {
    const std::string launch = arguments[2], file = arguments[3];
    compute::device device;
    for (const auto &candidate : compute::system::devices())
        if (!device.id() && candidate.name().find(arguments[1]) != std::string::npos) device = candidate;
    const compute::context context(device);
    compute::command_queue queue(context, device);

    const auto started = Clock::now();
    std::stringstream source;
    source << std::ifstream(file).rdbuf();
    const auto options = "-I " + file.substr(0, file.rfind('/'));
    const auto program = compute::program::build_with_source(source.str(), context, options);
    const double ready = milliseconds(started);
    if (launch != "launch") return std::printf("{\"ready\": %f}\n", ready) < 0;

    float values[256];
    compute::kernel kernel(program, "run");
    const compute::buffer buffer(context, sizeof values);
    kernel.set_arg(0, buffer);
    queue.enqueue_1d_range_kernel(kernel, 0, 256, 64);
    queue.enqueue_read_buffer(buffer, 0, sizeof values, values);
    std::printf("{\"ready\": %f, \"result\": %f, \"value\": %.9g}\n", ready, milliseconds(started), values[255]);
}
