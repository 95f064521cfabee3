// One sample of Boost.Compute's offline cache: DEVICE WORK FILE...
// It does the same work as ../work.rs.
#define CL_TARGET_OPENCL_VERSION 120
#define BOOST_COMPUTE_USE_OFFLINE_CACHE
#include <boost/compute/core.hpp>
#include <boost/compute/image/image2d.hpp>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <numeric>
#include <sstream>

namespace compute = boost::compute;
using Clock = std::chrono::steady_clock;

static double launch(const compute::program &program, compute::command_queue &queue) {
    float values[256];
    compute::kernel kernel(program, "run");
    const compute::buffer buffer(queue.get_context(), sizeof values);
    kernel.set_arg(0, buffer);
    queue.enqueue_1d_range_kernel(kernel, 0, 256, 64);
    queue.enqueue_read_buffer(buffer, 0, sizeof values, values);
    return values[255];
}

static double develop(const compute::program &program, compute::command_queue &queue) {
    const int side = 256;
    std::vector<float> pixels(4 * side * side);
    for (size_t at = 0; at < pixels.size(); at++) pixels[at] = at % 251 / 251.0f;
    const auto image = [&] {
        const compute::image_format format(CL_RGBA, CL_FLOAT);
        return compute::image2d(queue.get_context(), side, side, format, CL_MEM_COPY_HOST_PTR, pixels.data());
    };
    auto table = image(), input = image(), output = image();
    std::stringstream stages(std::getenv("SAMPLE_STAGES"));
    for (std::string name, kinds; std::getline(stages, name, ':') && std::getline(stages, kinds, ' ');) {
        compute::kernel kernel(program, name);
        kernel.set_args(input, output, side, side);
        for (size_t place = 0; place < kinds.size(); place++) {
            if (kinds[place] == 'i') kernel.set_arg(4 + place, 1);
            if (kinds[place] == 'f') kernel.set_arg(4 + place, 0.1f + 0.4f * place);
            if (kinds[place] == 't') kernel.set_arg(4 + place, table);
        }
        const size_t items[] = {side, side};
        queue.enqueue_nd_range_kernel(kernel, 2, nullptr, items, nullptr);
        std::swap(input, output);
    }
    queue.enqueue_read_image(input, input.origin(), input.size(), pixels.data());
    return std::accumulate(pixels.begin(), pixels.end(), 0.0);
}

int main(int count, char **arguments) {
    compute::device device;
    for (const auto &candidate : compute::system::devices())
        if (!device.id() && candidate.name().find(arguments[1]) != std::string::npos) device = candidate;
    const compute::context context(device);
    compute::command_queue queue(context, device);

    double ready = 0, value = 0;
    const std::string work = arguments[2];
    for (const std::string &file : std::vector<std::string>(arguments + 3, arguments + count)) {
        const auto started = Clock::now();
        std::stringstream source;
        source << std::ifstream(file).rdbuf();
        const auto options = "-I " + file.substr(0, file.rfind('/'));
        const auto program = compute::program::build_with_source(source.str(), context, options);
        ready += std::chrono::duration<double, std::milli>(Clock::now() - started).count();
        value += work == "launch" ? launch(program, queue) : work == "develop" ? develop(program, queue) : 0;
    }
    std::printf("{\"ready\": %f, \"value\": %.17g}\n", ready, value);
    return std::fflush(stdout);
}
