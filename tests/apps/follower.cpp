// As follower.py, on the C++ helper. A file `raise-VERSION` or `die-VERSION` acts on the engine of that version.
#include <stoker.hpp>

int main(int, char** arguments) {
    stoker::Follower follower(arguments[1], "run/app.json");
    const auto load = [](const std::string& folder) {
        const std::string version = folder.substr(folder.rfind('/') + 1, 1);
        if (std::ifstream("die-" + version)) _exit(1);
        if (std::ifstream("raise-" + version)) throw std::runtime_error("the \"wrong\" classes");
    };
    for (;; usleep(10000)) {
        if (follower.update(load)) {
            follower.report({{"people", std::stod(follower.version())}});
            std::ofstream("served", std::ios::app) << follower.version() << '\n';
        }
    }
}
