import numpy as np

from learner.acquisition.diversity_sampling import select_diverse


def test_select_diverse_picks_one_image_per_cluster():
    rng = np.random.default_rng(0)
    clusters = [0] * 30 + [1] * 5 + [2] * 5
    tones = np.array([(230, 190, 160), (90, 60, 40), (170, 60, 60)])
    images = [np.uint8(tones[cluster] + rng.integers(-9, 9, (32, 32, 3))) for cluster in clusters]
    assert sorted(clusters[index] for index in select_diverse(images, 3)) == [0, 1, 2]
    assert sorted(select_diverse([np.zeros((32, 32, 3), np.uint8)] * 2, 5)) == [0, 1]
