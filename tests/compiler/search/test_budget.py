from tilewright.compiler.search.budget import share_trials


def test_trials_follow_each_tasks_share_of_the_time():
    assert share_trials(100, [6.0, 3.0, 1.0], [100] * 3) == [60, 30, 10]


def test_what_a_task_cannot_use_goes_to_the_others():
    assert share_trials(100, [6.0, 3.0, 1.0], [20, 100, 100]) == [20, 60, 20]
    assert share_trials(100, [6.0, 3.0, 1.0], [2, 0, 3]) == [2, 0, 3]
