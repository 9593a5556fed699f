// Follows a model or a set that Stoker keeps, and confirms it. It needs C++11 and Linux, and no library.
//
//     stoker::Follower follower("/var/lib/stoker/models/det/default/current", "/run/camera/stoker.json");
//     for (;;) {
//         follower.update([&](const std::string& folder) { engine = load(folder + "/model.plan"); });
//         ...
//     }
//
// If the function throws, the app keeps its engine, and Stoker rolls back. One thread at a time may use a Follower.
#ifndef STOKER_HPP
#define STOKER_HPP

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <locale>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace stoker {

class Follower {
  public:
    // `link` is the model's or the set's `current`, and `confirm` the app's `confirm.file` in Stoker's config.
    Follower(std::string link, std::string confirm) : link_(std::move(link)), confirm_(std::move(confirm)) {
        // With a slash at its end, the path would name the link's target.
        link_.erase(link_.find_last_not_of('/') + 1);
        // What an earlier run confirmed must be gone before the lock, which shows that this one lives, vouches for it.
        if (tell()) lock_ = ::open((confirm_ + ".lock").c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0644);
        if (lock_ < 0) throw std::system_error(errno, std::generic_category(), confirm_);
        ::fchmod(lock_, 0644);
        ::flock(lock_, LOCK_SH);
    }

    Follower(const Follower&) = delete;
    Follower& operator=(const Follower&) = delete;
    ~Follower() { ::close(lock_); }

    // Calls `load(folder)` if another engine is live, and returns whether it has taken one. Otherwise it costs one
    // system call, so it can be called for every frame.
    template <class Load>
    bool update(Load&& load) {
        struct stat link;
        char resolved[PATH_MAX];
        if (::lstat(link_.c_str(), &link) != 0 || is_seen(link) || !::realpath(link_.c_str(), resolved)) return false;
        seen_ = link;
        attempt_.clear();
        const bool has_taken = folder_ != resolved && take(resolved, load);
        tell();
        return has_taken;
    }

    // Of the engine that was taken last; empty before the first.
    const std::string& version() const { return version_; }

    // Gives Stoker numbers such as {{"fps", 29.7}}, which rollouts can judge. It writes a file, so call it about
    // once a second. A new engine starts without any.
    void report(std::map<std::string, double> numbers) {
        numbers_ = std::move(numbers);
        tell();
    }

  private:
    bool is_seen(const struct stat& link) const {
        return link.st_ino == seen_.st_ino && link.st_mtim.tv_sec == seen_.st_mtim.tv_sec &&
               link.st_mtim.tv_nsec == seen_.st_mtim.tv_nsec;
    }

    template <class Load>
    bool take(const std::string& folder, Load& load) {
        const std::string id = folder.substr(folder.rfind('/') + 1);
        // If the load kills the process, this tells Stoker what it died of.
        attempt_ = {{"loading", id}};
        tell();
        try {
            const std::string version = recorded(folder, "version"), sha256 = recorded(folder, "sha256");
            load(folder);
            folder_ = folder;
            version_ = version;
            sha256_ = sha256;
        } catch (const std::exception& error) {
            attempt_ = {{"refused", id}, {"error", std::string(error.what()).substr(0, 1000)}};
            return false;
        }
        attempt_.clear();
        numbers_.clear();
        return true;
    }

    // Stoker writes each key of engine.json's top level on a line of its own, after two spaces.
    static std::string recorded(const std::string& folder, const std::string& key) {
        std::ifstream record(folder + "/engine.json");
        const std::string start = "  \"" + key + "\": \"";
        for (std::string line; std::getline(record, line);) {
            if (line.compare(0, start.size(), start) == 0) {
                return line.substr(start.size(), line.rfind('"') - start.size());
            }
        }
        throw std::runtime_error(folder + "/engine.json gives no " + key);
    }

    static std::string quoted(const std::string& text) {
        std::string json = "\"";
        for (const char c : text) {
            if (c == '"' || c == '\\') json += '\\';
            json += static_cast<unsigned char>(c) < 0x20 ? ' ' : c;
        }
        return json + '"';
    }

    bool tell() const {
        std::ostringstream json;
        json.imbue(std::locale::classic());
        json << '{';
        for (const auto& number : numbers_) {
            if (std::isfinite(number.second)) json << quoted(number.first) << ": " << number.second << ", ";
        }
        for (const auto& field : attempt_) json << quoted(field.first) << ": " << quoted(field.second) << ", ";
        json << "\"version\": " << quoted(version_) << ", \"sha256\": " << quoted(sha256_) << '}';
        const std::string pending = confirm_ + '.' + std::to_string(::getpid());
        const bool is_written = static_cast<bool>(std::ofstream(pending) << json.str() << std::flush);
        return is_written && ::chmod(pending.c_str(), 0644) == 0 && std::rename(pending.c_str(), confirm_.c_str()) == 0;
    }

    std::string link_, confirm_, folder_, version_, sha256_;
    std::map<std::string, std::string> attempt_;
    std::map<std::string, double> numbers_;
    struct stat seen_ = {};
    int lock_ = -1;
};

}  // namespace stoker

#endif
