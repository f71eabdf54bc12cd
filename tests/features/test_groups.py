"""Names with a group before them, as the field's data sets and tools spell them."""

import dataclasses

import numpy as np
import pytest
from apps.builders import write_app
from apps.detectors import linear_detector
from hypothesis import given
from hypothesis import strategies as st

import apkjury
from apkjury.features.feature import Feature
from apkjury.features.matching import Matcher, lookup_for, providers
from apkjury.features.meaning import describe
from apkjury.features.names import identify, key_of, up_to_date

SMS = "permission:android.permission.SEND_SMS"
BOOT = "intent:android.intent.action.BOOT_COMPLETED"
SEND = "api:Landroid/telephony/SmsManager;->sendTextMessage"
CAMERA = "hardware:android.hardware.camera"
MAIN, PUSH = "activity:com.shop.Main", "receiver:com.push.service.PushReceiver"
SHORTCUT = "permission:com.android.launcher.permission.INSTALL_SHORTCUT"
# For each fact as `extract` writes it, the columns that it must set.
SPELLINGS = {
    SMS: [
        "RequestedPermissionList_android.permission.SEND_SMS",
        "requestedpermissionlist_android.permission.send_sms",
        "RequestedPermissionList_SEND_SMS",
        "UsedPermissionsList_android.permission.SEND_SMS",
        "real_permission::android.permission.SEND_SMS",
        "app_permissions::name='android_permission_SEND_SMS'",
        "Dangerous Permission: SEND_SMS",
        "Communication: SEND_SMS",
        "Services that cost you money : SEND_SMS",
        "Permission: send sms",
        "perm_SEND_SMS",
        "uses-permission=android.permission.SEND_SMS",
        "permissions.android.permission.SEND_SMS",
        "static::manifest::android.permission.SEND_SMS",
        "feature_android.permission.SEND_SMS",
        "S2_android.permission.SEND_SMS",
        "android_permission_SEND_SMS",
        "android.permission.SEND_SMS.1",
    ],
    SHORTCUT: [
        "app_permissions::name='com_android_launcher_permission_INSTALL_SHORTCUT'",
        "RequestedPermissionList_com.android.launcher.permission.INSTALL_SHORTCUT",
    ],
    BOOT: [
        "IntentFilterList_android.intent.action.BOOT_COMPLETED",
        "intents::android_intent_action_BOOT_COMPLETED",
        "Suspicious Intent Filter: BOOT_COMPLETED",
        "Receivers_android.intent.action.BOOT_COMPLETED",
    ],
    "intent:android.intent.action.ACTION_SHUTDOWN": ["Suspicious Intent Filter: SHUTDOWN"],
    "intent:android.provider.Telephony.SMS_RECEIVED": [
        "intents::android_provider_Telephony_SMS_RECEIVED",
        "IntentFilterList_android.provider.Telephony.SMS_RECEIVED",
    ],
    SEND: [
        "Api Call: Landroid/telephony/SmsManager;->sendTextMessage",
        "Library Call: Landroid/telephony/SmsManager;->sendTextMessage(Ljava/lang/String; I)V",
        "api_calls::android/telephony/SmsManager;->sendTextMessage",
        "SuspiciousApiList_Landroid/telephony/SmsManager.sendTextMessage",
        "RestrictedApiList_android.telephony.SmsManager.sendTextMessage",
        "restrictedapilist_android.telephony.smsmanager.sendtextmessage",
        "api:Landroid.telephony.SmsManager;->sendTextMessage",
    ],
    "api:Landroid/os/PowerManager$WakeLock;->acquire": ["android.os.PowerManager.WakeLock.acquire"],
    "api:Landroid/os/Vibrator;->vibrate": ["restricted_api:android.os.Vibrator.vibrate"],
    CAMERA: [
        "feature::android.hardware.camera",
        "HardwareComponentsList_android.hardware.camera",
        "features::android_hardware_camera",
        "hardware:camera",
    ],
    MAIN: [
        "activity::.Main",
        "ActivityList_.Main",
        "ActivityList_com.shop.Main",
        "activitylist_main",
        "activities::com_shop_Main",
    ],
    PUSH: [
        "receiver :: PushReceiver",
        "receiver :: service.PushReceiver",
        "service_receiver::.PushReceiver",
        "s_and_r::com_push_service_PushReceiver",
        "BroadcastReceiverList_com.push.service.PushReceiver",
    ],
    "activity:com.shop.permission.Ask": ["ActivityList_com.shop.permission.Ask"],
    "string:content://sms": ["Content: content://sms"],
}


@pytest.mark.parametrize(
    ("column", "fact"), [(column, fact) for fact in SPELLINGS for column in SPELLINGS[fact]]
)
def test_a_grouped_name_is_set_by_its_own_fact_alone(column, fact):
    matcher = Matcher(identify([column]))
    assert [each for each in SPELLINGS if matcher.matches(key_of(each))] == [fact]


@pytest.mark.parametrize(
    "column",
    [
        *("permission_count", "Permissions: total", "Permission: number of dangerous ones"),
        *("api_level", "feature_1", "feature::f1", "feature_flow.duration.max", "service:http"),
        *("Category: Camera", "NO_INTERNET", "not_android.permission.SEND_SMS"),
        *("Permission group: SMS", "Denied permissions: CAMERA", "call::Cipher(AES)"),
        *("api_calls::android/media/AudioRecord", "url::http://example.org/a.b.camera"),
        *("URLDomainList_com.example.camera", "Your messages : receive SMS (D)"),
        *("ACCESS_PERSONAL_INFO___", "FS_ACCESS(READ)____", "SMS_SEND____", "getDeviceId"),
    ],
)
def test_a_name_that_no_app_can_have_is_other(column):
    assert identify([column])[0].kind == "other"


@given(st.from_regex(r"[A-Z][bcdf]{1,8}([ _][bcdf]{1,5})?", fullmatch=True), st.data())
def test_any_group_and_separator_before_a_full_name(group, data):
    separator = data.draw(st.sampled_from(["_", ":", ": ", "::", " :: ", "=", " ", " - ", "|"]))
    fact = data.draw(st.sampled_from([SMS, BOOT, SEND, CAMERA, SHORTCUT]))
    name = fact.partition(":")[2]
    (feature,) = identify([group + separator + name])
    assert feature.key == key_of(fact)
    assert describe(feature) == describe(identify([name])[0])


def test_a_used_permission_beside_the_requested_one_stays_a_column_of_its_own(tmp_path):
    names = [f"{g}List_android.permission.SEND_SMS" for g in ("UsedPermissions", "Requested")]
    table = apkjury.table_from(np.eye(2), [0, 1], names)
    assert [feature.kind for feature in table.features] == ["other", "permission"]
    used = table.keep([0])
    assert up_to_date(used.features) == list(used.features)
    assert providers(used.features, table.features[::-1], complete=False) == [[1]]
    apkjury.write_table(used, tmp_path / "used.csv")
    assert apkjury.load_table(tmp_path / "used.csv").features[0].key == used.features[0].key


def test_a_detector_that_stored_misread_names_still_lines_up_and_now_matches_apps():
    requested, used = (
        f"{g}_android.permission.SEND_SMS" for g in ("RequestedList", "UsedPermList")
    )
    stored = (
        Feature("permission", "requestedlist_android.permission.SEND_SMS", requested),
        Feature("permission", "usedpermlist_android.permission.SEND_SMS", used),
        Feature("other", "communication: internet", "Communication: INTERNET"),
    )
    detector = linear_detector({"a": 1, "b": 2, "c": 4}, bias=-3)
    detector = dataclasses.replace(detector, features=stored)
    table = apkjury.table_from(np.eye(3), None, [feature.spelling for feature in stored[::-1]])
    scores = [row.score for row in apkjury.predict(table, detector).rows]
    assert scores == pytest.approx(1 / (1 + np.exp([-1, 1, 2])))
    assert providers(stored, identify([SMS]), complete=True) == [[0], None, []]


@pytest.mark.parametrize(
    ("column", "fact"),
    [
        ("Manifest.permission.SEND_SMS", SMS),
        ("android.Manifest.permission.SEND_SMS", SMS),
        ("android.Manifest$permission.SEND_SMS", SMS),
        ("android.permissions.SEND_SMS", SMS),
        ("android.permission.SEND_SMS_x", SMS),
        ("Manifest.permission.INSTALL_SHORTCUT", SHORTCUT),
        ("Intent.ACTION_BOOT_COMPLETED", BOOT),
        ("android.content.Intent.ACTION_BOOT_COMPLETED", BOOT),
        ("Intent.ACTION_SHUTDOWN", "intent:android.intent.action.ACTION_SHUTDOWN"),
    ],
)
def test_the_name_of_a_constant_means_its_value(column, fact):
    stored = [Feature("permission", "as.an.earlier.version.READ_IT", column)]
    for features in (identify([column]), up_to_date(stored)):
        assert Matcher(features).matches(key_of(fact)) == [0]


def test_a_name_that_apps_requested_by_mistake_stays_their_mistake():
    mistake = "Manifest.permission.SEND_SMS"
    for header in ([f"permission:{mistake}"], [mistake, "android.permission.SEND_SMS"]):
        matcher = Matcher(identify(header)[:1])
        assert matcher.matches(key_of(f"permission:{mistake}")) == [0]
        assert matcher.matches(key_of(SMS)) == []


def test_such_a_mistake_stays_one_when_selection_drops_the_right_name(tmp_path):
    header = [
        "Manifest.permission.INTERNET",
        "android.permission.NFC",
        "android.permission.INTERNET",
    ]
    values = np.random.default_rng(0).random((200, 3)) < 0.3
    table = apkjury.table_from(values, values[:, :2].any(axis=1).astype(int), header)
    detector = apkjury.train(table, model="trees", select="info-gain", top=2).detector
    apps = [write_app(tmp_path / f"{n}.apk", [name]) for n, name in enumerate(header)]
    verdicts = [apkjury.scan(app, detector=detector).apps[0].verdict for app in apps[::2]]
    assert verdicts == ["suspicious", "unflagged"]


def test_scan_looks_for_methods_of_libraries_in_the_frameworks_packages():
    features = identify(["Landroid/support/v7/widget/Toolbar;->setLogo(I)V"])
    assert lookup_for(features).methods == {"landroid/support/v7/widget/toolbar;->setlogo"}
    assert providers(features, identify([SMS]), complete=True) == [None]
