from muxd.api.record import Record, key_of


def make_record(namespace, name, uid, revision, labels, body):
    return Record(key_of(namespace, name), namespace, name, uid, revision, labels, body)
