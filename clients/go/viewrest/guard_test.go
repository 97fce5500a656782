package viewrest_test

import (
	"context"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	"muxd.example/go/viewrest"
)

func verbs(storage any) string {
	_, watches := storage.(rest.Watcher)
	_, creates := storage.(rest.Creater)
	_, patches := storage.(rest.Patcher)
	_, deletes := storage.(rest.GracefulDeleter)
	_, collects := storage.(rest.CollectionDeleter)
	return fmt.Sprint(watches, creates, patches, deletes, collects)
}

type updatable struct {
	*viewrest.Storage[thing, thing]
}

func (updatable) ShortNames() []string { return []string{"th"} }

func (updatable) Update(ctx context.Context, _ string, change rest.UpdatedObjectInfo, _ rest.ValidateObjectFunc, _ rest.ValidateObjectUpdateFunc, _ bool, _ *metav1.UpdateOptions) (runtime.Object, bool, error) {
	object, err := change.UpdatedObject(ctx, &thing{})
	return object, false, err
}

func TestAGuardedStorageKeepsItsVerbsAndNames(t *testing.T) {
	reader, _ := serve(t, &standIn{})
	c := sound(t, &standIn{})
	c.Writes = writes()
	for _, storage := range []viewrest.Guardable{reader, updatable{reader}, start(t, c).(viewrest.Guardable)} {
		guarded := viewrest.GuardStorage(storage)
		expect(t, verbs(guarded), verbs(storage))
		expect(t, guarded.(rest.GroupVersionKindProvider).GroupVersionKind(public), public.WithKind("Thing"))
		expect(t, guarded.(rest.SingularNameProvider).GetSingularName(), "thing")
		_, resets := storage.(rest.ResetFieldsStrategy)
		expect(t, len(guarded.(rest.ResetFieldsStrategy).GetResetFields()) > 0, resets)
	}
	expect(t, fmt.Sprint(viewrest.GuardStorage(updatable{reader}).(rest.ShortNamesProvider).ShortNames()), "[th]")
}

func TestAGuardedStorageRefusesAViewsVersions(t *testing.T) {
	reader, ctx := serve(t, &standIn{})
	handWritten, storages := updatable{reader}, map[string]rest.Storage{}
	storages["things"] = viewrest.GuardStorage(handWritten)
	const wide = "170000000000000000799999123"
	for given, want := range map[string]int32{"499": 200, "49999999123": 410, wide: 410} {
		_, err := storages["things"].(rest.Lister).List(ctx, &options{ResourceVersion: given})
		expect(t, code(err), want)
	}
	for given, want := range map[string]int32{"499": 200, wide: 409} {
		change := rest.DefaultUpdatedObjectInfo(&thing{ObjectMeta: metav1.ObjectMeta{ResourceVersion: given}})
		_, _, err := storages["things"].(rest.Updater).Update(ctx, "a", change, nil, nil, false, nil)
		expect(t, code(err), want)
	}
}
