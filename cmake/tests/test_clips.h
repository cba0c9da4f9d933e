// Synthetic clips for the tests of batches.
#pragma once

#include <asd_edge/scorer.hpp>
#include <cmath>
#include <random>
#include <type_traits>

// Noise whose level, spectrum, machine and speed differ between neighbours, so a misplaced result
// shows.
template <class Sample>
class TestClips {
public:
    TestClips(const asd_edge::Scorer &scorer, std::size_t count) : samples_(count) {
        const auto machine_ids = scorer.machine_ids();
        for (std::size_t index = 0; index < count; index++) {
            std::mt19937 random(static_cast<unsigned>(index));
            std::uniform_real_distribution<double> noise(-1, 1);
            const double amplitude = 400 * std::pow(1.13, static_cast<double>(index % 23));
            const double feedback = 0.15 * static_cast<double>(index % 5);
            double value = 0;
            samples_[index].resize(scorer.window_frames());
            for (Sample &sample : samples_[index]) {
                value = feedback * value + amplitude * noise(random);
                sample = static_cast<Sample>(std::round(value) /
                                             (std::is_same_v<Sample, float> ? 32768 : 1));
            }
            clips_.push_back({samples_[index].data(), scorer.window_frames(), 1,
                              scorer.sample_rate(), machine_ids[index % machine_ids.size()]});
            if (const auto range = scorer.get_speed_range(clips_.back().machine_id)) {
                const double fraction = static_cast<double>(index % 7) / 5;  // Up to 1.2.
                clips_.back().speed = range->first + fraction * (range->second - range->first);
            }
        }
    }

    TestClips(const TestClips &) = delete;

    // `count` clips from `first_index` on, wrapping around.
    std::vector<asd_edge::Clip<Sample>> select(std::size_t count,
                                               std::size_t first_index = 0) const {
        std::vector<asd_edge::Clip<Sample>> selected;
        for (std::size_t i = 0; i < count; i++) {
            selected.push_back(clips_[(first_index + i) % clips_.size()]);
        }
        return selected;
    }

    // The samples of the clips at `indices`, one after another.
    std::vector<Sample> concatenate(std::initializer_list<std::size_t> indices) const {
        std::vector<Sample> joined;
        for (const auto index : indices) {
            joined.insert(joined.end(), samples_[index].begin(), samples_[index].end());
        }
        return joined;
    }

private:
    std::vector<std::vector<Sample>> samples_;
    std::vector<asd_edge::Clip<Sample>> clips_;
};

// The result of a call for each clip alone, with an exception as an error result.
template <class Sample>
std::vector<asd_edge::Result> score_each(const asd_edge::Scorer &scorer,
                                         const std::vector<asd_edge::Clip<Sample>> &clips) {
    std::vector<asd_edge::Result> results(clips.size());
    for (std::size_t i = 0; i < clips.size(); i++) {
        const auto &clip = clips[i];
        try {
            results[i] = scorer.score(clip.samples, clip.frames, clip.channels, clip.sample_rate,
                                      clip.machine_id, clip.speed);
        } catch (const asd_edge::Error &error) {
            results[i].message = error.what();
        }
    }
    return results;
}

// `tolerance` is both absolute and relative. A score near its threshold may get either verdict.
inline bool is_same_result(const asd_edge::Result &actual, const asd_edge::Result &expected,
                           float tolerance) {
    const bool is_same_score =
        expected.is_verdict()
            ? std::abs(actual.score - expected.score) <= tolerance * (1 + std::abs(expected.score))
            : actual.status == expected.status && actual.score == expected.score;
    if (!is_same_score || actual.message != expected.message) return false;
    return expected.status == asd_edge::Status::error ||
           (actual.machine_id == expected.machine_id && actual.threshold == expected.threshold &&
            actual.start == expected.start && std::abs(actual.level_db - expected.level_db) < 0.05);
}
