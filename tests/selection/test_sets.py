import pytest

from apkjury.apk.platform import protection_levels
from apkjury.errors import UserError
from apkjury.features.names import identify
from apkjury.features.sets import columns_in_sets, set_of, set_titles
from apkjury.tables.load import load_table

EXAMPLES = {
    "READ_PHONE_STATE": "phone-state",
    "android.permission.SEND_SMS": "costs-money",
    "Permission :: READ_SMS": "sms-mms",
    "android.provider.Telephony.SMS_RECEIVED": "sms-mms",
    "READ_CALL_LOG": "phone-calls",
    "READ_LOGS": "log-file",
    "READ_SYNC_SETTINGS": "synchronisation",
    "TelephonyManager.getDeviceId": "unique-identifier",
    "Landroid/os/Bundle;->getString": "bundle",
    "Ljava/lang/Thread;->start": "api-calls",
    "android.hardware.telephony": "phone-state",
    "com.shop.permission.READ_THINGS": "read",
    "rating": "rating-downloads",
    "Number of downloads": "rating-downloads",
    "anything else": "default",
}


def test_examples():
    assert dict(zip(EXAMPLES, map(set_of, identify(list(EXAMPLES))), strict=True)) == EXAMPLES


def test_there_are_thirty_and_they_share_out_the_columns():
    features = identify(list(protection_levels()))
    used = {set_of(feature) for feature in features}
    assert len(set_titles()) == 30 and used <= set(set_titles())
    columns = [column for name in used for column in columns_in_sets(features, [name])]
    assert sorted(columns) == list(range(len(features)))


def test_dangerous_permissions_have_a_set_of_their_subject():
    names = [name for name, level in protection_levels().items() if level == "dangerous"]
    vague = [f.spelling for f in identify(names) if set_of(f) in ("default", "access-action")]
    assert not vague


@pytest.mark.parametrize("name", ["drebin", "tuandromd", "naticusdroid"])
def test_few_public_columns_are_left_to_the_default_set(real_data, name):
    sets = [set_of(feature) for feature in load_table(name).features]
    assert sets.count("default") < len(sets) / 10


def test_sets_go_by_name_title_or_number():
    features = identify(list(EXAMPLES))
    for names in (["sms-mms", "log-file"], "SMS and MMS, Log_file", ["S25", "4"]):
        assert columns_in_sets(features, names) == [2, 3, 5]
    with pytest.raises(UserError, match="No feature set is called 'texts'"):
        columns_in_sets(features, ["texts"])
    with pytest.raises(UserError, match="no feature in calendar"):
        columns_in_sets(features, ["calendar"])
